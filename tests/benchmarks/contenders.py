"""Proxies to measure, each in a process of its own on loopback.

A command names {port}, {upstream} and {data}. Headroom and LiteLLM dial out by default, so they get a bare
environment in which all of that is switched off.
"""

import asyncio
import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.proxy import ROOT, TOOLWEIR, free_port

KEY = "sk-bench-loopback-0123456789abcdef"
MODEL = "gpt-4o"  # the peers look a model's name up
SERVE = shlex.join(TOOLWEIR) + " serve --port {port} --upstream {upstream} --data {data}"
BARE_RELAY = shlex.join([sys.executable, "-m", "tests.benchmarks.bare_relay"]) + " {port} {upstream}"

_LOCAL_LISTS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "BLOG_POSTS",
    "AUTOROUTER_PRESETS",
    "POLICY_TEMPLATES",
)
_OFFLINE = {
    **dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"),
    **{f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_LISTS},
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
}


def _in_a_bare_environment(venv, variables, command):
    variables = {"PATH": f"{venv}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"} | _OFFLINE | variables
    settings = shlex.join(f"{name}={value}" for name, value in variables.items())
    return f"env -i HOME={{data}} {settings} {command} --host 127.0.0.1 --port {{port}}"


def headroom(venv):
    [tokenizers] = venv.glob("lib/*/site-packages/litellm/litellm_core_utils/tokenizers")
    switches = ("HEADROOM_OFFLINE", "HEADROOM_BINARIES_OFFLINE", "HEADROOM_SKIP_UPSTREAM_CHECK")
    variables = {
        **dict.fromkeys((*switches, "TRANSFORMERS_OFFLINE", "ORT_DISABLE_TELEMETRY"), "1"),
        **{f"HEADROOM_{name}": "off" for name in ("BEACON", "TELEMETRY", "UPDATE_CHECK")},
        "TIKTOKEN_CACHE_DIR": tokenizers,
    }
    flags = [f"--no-{name}" for name in ("cache", "rate-limit", "telemetry", "subscription-tracking")]
    providers = ("openai", "anthropic", "gemini", "cloudcode", "vertex", "bedrock")
    flags += [f"--{name}-api-url={{origin}}" for name in providers]
    return _in_a_bare_environment(venv, variables, f"headroom proxy --workers 1 {' '.join(flags)}")


def litellm(venv):
    variables = {"OPENAI_BASE_URL": "{upstream}", "ANTHROPIC_API_BASE": "{origin}"}
    config = shlex.quote(str(Path(__file__).with_name("litellm.yaml")))
    return _in_a_bare_environment(venv, variables, f"litellm --num_workers 1 --config {config}")


def peers_in(folder):
    """Each has a virtual environment there, under its name in lower case."""
    kinds = {"Headroom": headroom, "LiteLLM": litellm} if folder else {}
    return {name: command(folder.absolute() / name.lower()) for name, command in kinds.items()}


@dataclass
class Contender:
    url: str
    pid: int
    ready_seconds: float

    @property
    def memory_mib(self):
        """Of all its processes. What forked ones share counts in each."""
        listed = subprocess.check_output(["ps", "-A", "-o", "pgid=", "-o", "rss="]).splitlines()
        return sum(int(size) for group, size in map(bytes.split, listed) if int(group) == self.pid) / 1024


def _is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextlib.asynccontextmanager
async def running(command, upstream, **variables):
    assert upstream.startswith("http://127.0.0.1:")
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryFile() as log:
        port, began = free_port(), time.perf_counter()
        filled = command.format(port=port, upstream=upstream, origin=upstream.removesuffix("/v1"), data=data)
        process = subprocess.Popen(
            shlex.split(filled),
            stdout=log,
            stderr=log,
            cwd=data,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
            start_new_session=True,
        )
        try:
            while not _is_listening(port):
                if process.poll() is not None or time.perf_counter() - began > 120:
                    log.seek(0)
                    sys.exit(f"This did not start: {filled}\n{log.read()[-2000:].decode(errors='replace')}")
                await asyncio.sleep(0.01)
            yield Contender(f"http://127.0.0.1:{port}", process.pid, time.perf_counter() - began)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
