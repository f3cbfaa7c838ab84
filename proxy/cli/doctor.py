"""`toolweir doctor`."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from interceptors.policy.upstreams import Upstream
from proxy.cli import options
from proxy.cli.terminal import printable
from proxy.doctor import Check, Status
from proxy.settings import PolicyOptions
from storage.backends.location import Servers

if TYPE_CHECKING:
    from proxy.hermes.home import Home

_COLOURS = {Status.PASS: "green", Status.FAIL: "red", Status.SKIP: "yellow"}


@click.command()
@options.proxy_address
@options.policy("The proxy's policy.")
@options.upstream
@options.data
@options.servers
@options.hermes_home
def doctor(
    url: str | None,
    port: int | None,
    policy: Path | None,
    upstream: Upstream | None,
    data: Path,
    ledger: str | None,
    artifacts: str | None,
    home: Path,
) -> None:
    """Check every part, and say how to mend what fails.

    The proxy is called with TOOLWEIR_API_KEY, or else with the key that Hermes sends it.
    """
    from proxy.hermes.home import Home

    logging.disable(logging.ERROR)  # storage logs the faults that its check reports
    files, failures = Home(home), 0
    url = options.address_from(url, port, files.plugin_settings.get("url"))
    for check in _checks(
        url, PolicyOptions(upstream, policy, servers=Servers(ledger, artifacts)), data, files
    ):
        rest = printable(" ".join(str(check).split())).removeprefix(check.status)
        click.echo(click.style(check.status, fg=_COLOURS[check.status]) + rest)
        failures += check.status is Status.FAIL
    click.get_current_context().exit(int(failures > 0))


def _checks(url: str, given: PolicyOptions, data: Path, home: "Home") -> Iterator[Check]:
    from proxy.doctor import collector, hermes, service, upstreams

    running = service.Running.at(url, os.environ.get("TOOLWEIR_API_KEY") or hermes.key_of(home, url))
    verdict, policy = service.check_policy(given, running)
    yield verdict
    yield service.check_store(data, policy.servers if policy else given.servers, running)
    yield service.check_proxy(running)
    yield from upstreams.check_upstreams(policy, given.upstream, running)
    yield collector.check_collector(running)
    yield from hermes.check_hermes(home, url)
