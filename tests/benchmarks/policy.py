"""What policy adds to a call, with 100 callers of 10 routes each.

python -m tests.benchmarks.policy

It times the functions that the pipeline calls, since the difference is below the noise of a socket.
"""

import json
import statistics
import time

import yaml
from multidict import CIMultiDict

from interceptors.policy import discovery
from interceptors.policy.ask import read_ask
from interceptors.policy.authorise import authorise
from interceptors.policy.brakes import Brakes
from interceptors.policy.pages import check_host_and_origin
from interceptors.wire.payload import read_payload
from proxy.config.loading import load
from proxy.config.settings import PolicyOptions
from proxy.core import credentials
from tests.support.chat import chat
from tests.support.policy import bearer, caller, routing_block

CALLS = 20_000


def large_policy():
    upstreams = {
        f"m{n}": {"kind": "model", "url": f"http://127.0.0.1:{8000 + n}", "api_key": "k" * 40}
        for n in range(9)
    }
    limits = {"concurrent_calls": 9, "calls_per_minute": 10**6, "tokens_per_day": 10**9}
    routes = {name: {"capabilities": ["infer"], "models": ["qwen*"], "limits": limits} for name in upstreams}
    document = {
        "version": 1,
        "upstreams": upstreams | {"tutor": {"kind": "agent", "url": "http://127.0.0.1:8652"}},
        "models": {f"qwen{n}": {"upstream": f"m{n}", "model": "qwen3.6-27b"} for n in range(9)},
        "callers": {},
    }
    for n in range(100):
        document["callers"] |= caller(f"c{n}", routes | {"tutor": ["dispatch"]}, max_hops=4)
    text = yaml.safe_dump(json.loads(json.dumps(document)))  # written out, with no anchors
    began = time.perf_counter()
    policy = load("policy.yaml", text.encode(), PolicyOptions()).policy
    print(f"Loading {text.count(chr(10)):,} lines: {time.perf_counter() - began:.2f} s")
    return policy


def microseconds(policy, path, body):
    brakes, data, times = Brakes(), json.dumps(body).encode(), []
    for n in range(CALLS):
        headers = CIMultiDict(bearer(f"c{n % 100}") | {f"X-Header-{n}": "value" for n in range(12)})
        began = time.perf_counter()
        check_host_and_origin(policy, "127.0.0.1:8790", None)
        key = credentials.presented(headers)
        who = policy.caller_with(key)
        discovery.answer(policy, who, "POST", path)
        ask = read_ask(policy, "POST", path, "", read_payload(data, "application/json"))
        grant = authorise(policy, who, ask)
        with brakes.hold((who.name, ask.upstream), grant.route.limits):
            credentials.swap(headers, key, grant.api_key, path)
        times.append((time.perf_counter() - began) * 1e6)
    return statistics.median(times), statistics.quantiles(times, n=100)[-1]


if __name__ == "__main__":
    policy = large_policy()
    for name, path, body in (
        ("A chat call by alias", "/v1/chat/completions", chat(model="qwen5")),
        ("A dispatch with lineage", "/to/tutor/v1/runs", {"input": routing_block(2, 4)}),
    ):
        print("{}: median {:.0f} µs, p99 {:.0f} µs".format(name, *microseconds(policy, path, body)))
