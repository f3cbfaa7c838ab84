"""The parts of capture that run on any Python."""

import os

import pytest

from interceptors.policy.model import Caller, Policy, Route
from interceptors.policy.upstreams import Kind, Upstream
from interceptors.wire.errors import DenialError
from proxy.capture.other_hosts import host_to_dial
from proxy.capture.targets import Address, pipeline_target
from tests.support.cli import assert_one_clear_line, toolweir

URLS = {
    "plain": (Kind.MODEL, "https://a.test/v1"),
    "twin": (Kind.MODEL, "https://A.test:443/v1"),
    "team": (Kind.MODEL, "https://a.test/team/v1"),
    "relay": (Kind.MCP, "https://a.test/mcp"),
    "gemini": (Kind.MODEL, "https://b.test/v1beta/openai?key=k"),
    "broker": (Kind.AGENT, "http://localhost:81/broker"),
    "bare": (Kind.MCP, "http://c.test"),
}
POLICY = Policy({name: Upstream.parse(name, url, kind) for name, (kind, url) in URLS.items()})


def target_of(url, caller=None):
    scheme, _, _, path = url.split("/", 3)
    return pipeline_target(POLICY, caller, scheme[:-1], Address.of(url), f"/{path}")


def test_one_clear_line_says_what_to_install(model, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mitmproxy'] = None")
    flags = ["--upstream", model.url, "--data", tmp_path / "data", "--port", 0, "--capture-port", 0]
    done = toolweir("serve", *flags, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert_one_clear_line(done, "--python 3.12 '.[capture]'")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("https://a.test/v1/chat/completions?x=%2F", "/to/plain/v1/chat/completions?x=%2F"),
        ("https://A.TEST./props", "/to/plain/props"),
        ("https://a.test/team/v1/models", "/to/team/v1/models"),
        ("https://a.test/team/props", "/to/team/props"),
        ("https://a.test/teams/v1/models", "/to/plain/teams/v1/models"),
        ("https://a.test/mcp", "/to/relay"),
        ("https://b.test/v1beta/openai/chat/completions?key=k&a=1", "/to/gemini/v1/chat/completions?a=1"),
        ("http://127.0.0.1:81/broker/v1/runs", "/to/broker/v1/runs"),
        ("http://c.test/", "/to/bare"),
        ("https://b.test/v1beta/files", None),
        ("http://127.0.0.1:81/brokers/v1/runs", None),
        ("http://127.0.0.1:82/broker/v1/runs", None),
        ("http://a.test:443/v1/models", None),
        ("https://sub.a.test/v1/models", None),
    ],
)
def test_a_url_is_matched_by_scheme_host_port_and_base_path(url, target):
    assert target_of(url) == target


def test_a_route_only_chooses_between_equal_matches():
    caller = Caller("emily", routes={"twin": Route()})
    assert target_of("https://a.test/v1/models", caller) == "/to/twin/v1/models"
    assert target_of("https://a.test/team/v1/models", caller) == "/to/team/v1/models"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::ffff:127.0.0.1"])
async def test_a_program_elsewhere_gets_no_tunnel_to_our_loopback(host):
    with pytest.raises(DenialError, match="only to public addresses"):
        await host_to_dial(host, 8080, client="192.0.2.7", listener=Address("192.0.2.1", 8791))
