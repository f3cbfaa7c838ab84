"""`toolweir doctor`."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from interceptors.policy.upstreams import Upstream
from proxy.cli import options
from proxy.cli.doctor.checks import Check
from proxy.cli.hermes.home import Home
from proxy.config.settings import PolicyOptions
from proxy.core.control_codes import printable
from storage.backends.location import Servers

_COLOURS = {"PASS": "green", "FAIL": "red", "SKIP": "yellow"}


@click.command()
@options.proxy_address
@options.policy("The proxy's policy.")
@options.upstream
@options.data
@options.servers
@options.hermes_home
def doctor(policy: Path | None, upstream: Upstream | None, data: Path, home: Path, **given: Any) -> None:
    """Check every part, and say how to mend what fails.

    The proxy is called with TOOLWEIR_API_KEY, or else with the key that Hermes sends it.
    """
    logging.disable(logging.ERROR)  # storage logs the faults that its check reports
    files, failures = Home(home), 0
    url = options.address_from(given["url"], given["port"], files.plugin_settings.get("url"))
    rules = PolicyOptions(upstream, policy, servers=Servers(given["ledger"], given["artifacts"]))
    for check in _checks(url, rules, data, files):
        rest = printable(" ".join(str(check).split())).removeprefix(check.grade)
        click.echo(click.style(check.grade, fg=_COLOURS[check.grade]) + rest)
        failures += check.grade == "FAIL"
    click.get_current_context().exit(int(failures > 0))


def _checks(url: str, given: PolicyOptions, data: Path, home: Home) -> Iterator[Check]:
    from proxy.cli.doctor import collector, hermes, service, upstreams

    running = service.Running.at(url, os.environ.get("TOOLWEIR_API_KEY") or hermes.key_of(home, url))
    verdict, policy = service.check_policy(given, running)
    yield verdict
    yield service.check_store(data, policy.servers if policy else given.servers, running)
    yield service.check_proxy(running)
    yield from upstreams.check_upstreams(policy, given.upstream, running)
    yield collector.check_collector(running)
    yield from hermes.check_hermes(home, url, policy, proxy_ages=running.ages)
