"""A Toolweir for one run. It has a free port, so that no other run comes to rely on it."""

import json
import os
import re
import signal
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

import click

from interceptors.policy.upstreams import Upstream
from interceptors.wire.keys import key
from proxy.cli.run.detached import detach, wait_for_the_end_of
from proxy.cli.serve import settings_from_variables
from proxy.config.settings import Settings
from proxy.transport.listening import StartError

LOG_FILE = "run.log"
# `serve`'s other variables apply, such as TOOLWEIR_BUDGET.
_NOT_FOR_A_RUN = ("upstream", "policy", "host", "port", "workers", "capture_port")


def start(upstreams: Mapping[str, Upstream], data: Path, owner: int) -> tuple[str, dict[str, str]]:
    """Returns its URL, and the base URL that stands for each upstream's."""
    named = {url: replace(each, name=_name_of(each)) for url, each in upstreams.items()}
    settings = settings_from_variables(without=_NOT_FOR_A_RUN)
    rules = replace(settings.policy, found=tuple(named.values()))
    settings = replace(settings, policy=rules, data=data, port=0)
    reading, writing = os.pipe()
    with os.fdopen(reading) as answer:
        with os.fdopen(writing, "w") as asking:
            detach(lambda: _serve(settings, owner, asking))
        said = json.loads(answer.readline() or "{}")
    if "url" not in said:
        raise click.ClickException(said.get("error") or f"Toolweir did not start; see {data / LOG_FILE}")
    base_urls = {url: f"{said['url']}/to/{each.name}{each.prefix_for(url)}" for url, each in named.items()}
    return said["url"], base_urls


def _serve(settings: Settings, owner: int, answer: IO[str]) -> None:
    from proxy.server import process
    from proxy.telemetry import logs

    def stop_with_the_owner() -> None:
        wait_for_the_end_of(owner)
        os.kill(os.getpid(), signal.SIGTERM)

    def say(**fields: str) -> None:
        print(json.dumps(fields), file=answer, flush=True)

    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.dup2(os.open(settings.data / LOG_FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
        logs.configure(os.environ.get("TOOLWEIR_LOG_LEVEL") or "warning", as_json=False)
        threading.Thread(target=stop_with_the_owner, daemon=True).start()
        process.serve(settings, on_ready=lambda url: say(url=url))
    except (StartError, OSError) as error:
        say(error=str(error))


def _name_of(upstream: Upstream) -> str:
    """The same in each run, so that a conversation can go on. Some agents look for a host in their URL."""
    name = re.sub(r"[^\w.]+", "-", upstream.host).strip("-")
    return name if upstream.base_path in ("", "/v1") else f"{name}-{key(upstream.base_path).hex()[:6]}"
