"""`toolweir serve`."""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from interceptors.policy.ageing import AgeingSettings
from interceptors.policy.upstreams import Upstream
from proxy.cli import options
from proxy.cli.options import DURATION, SIZE, number, setting
from proxy.config.settings import DEFAULT_PORT, PolicyOptions, Settings
from proxy.core.limits import Limits
from proxy.core.units import show_size
from storage.artifacts.retention import Retention
from storage.backends.location import Servers

_LIMITS = Limits()


def _timeout(phase: str, meaning: str) -> options.Decorator:
    field = f"{phase}_seconds"
    return setting(f"--{phase}-timeout", field, type=DURATION, default=getattr(_LIMITS, field), help=meaning)


def _size(field: str, meaning: str) -> options.Decorator:
    default = show_size(getattr(_LIMITS, field))
    return setting(f"--{field.replace('_', '-')}", type=SIZE, default=default, help=meaning)


@click.command()
@options.upstream
@options.policy("Callers and routes.")
@setting(
    "--host", default="127.0.0.1", help="Where to listen. Only a policy with callers may leave loopback."
)
@number("--port", 0, 65535, default=DEFAULT_PORT, help="0 picks a free one.")
@number(
    "--capture-port",
    0,
    65535,
    help="Also be an HTTPS_PROXY here, for programs whose URL is built in. Needs the extra `capture`.",
)
@number("--workers", 1, 256, default=1, help="Processes that serve the port.")
@options.data
@options.servers
@options.outputs
@number("--context", 1, help="The model's window in tokens, where the server doesn't tell.")
@options.ageing
@options.retention
@_size("max_body", "The largest request, decompressed.")
@number("--max-calls", 1, default=_LIMITS.max_calls, help="Calls open at once.")
@_size("max_buffered", "All open requests together.")
@_timeout("upload", "Wait for a request's body.")
@_timeout("download", "Wait for a client that has stopped reading.")
@_timeout("connect", "Wait for a connection.")
@_timeout("idle", "Wait for more of a reply, keepalives aside; 0 is forever.")
@_timeout("drain", "Wait for open calls on SIGTERM.")
@setting("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@setting("--log-format", type=click.Choice(["text", "json"]), default="text")
def serve(upstream: Upstream | None, policy: Path | None, log_level: str, **given: Any) -> None:
    """Run the proxy, in front of your model server.

    Give --upstream, and then point your agent at an address that this prints. Each option also reads a
    variable: --max-body reads TOOLWEIR_MAX_BODY.
    """
    from proxy.server import process
    from proxy.telemetry import logs

    if upstream is None and policy is None:
        raise click.UsageError(
            "name the model server with --upstream, such as --upstream http://127.0.0.1:8080/v1, "
            "or give a --policy"
        )

    logs.configure(log_level, as_json=given["log_format"] == "json")
    process.serve(_settings(click.get_current_context()))


def settings_from_variables(without: Collection[str]) -> Settings:
    """What `serve` would be told with no options. The named ones keep their defaults."""
    command = click.Command("serve", params=[each for each in serve.params if each.name not in without])
    return _settings(command.make_context("serve", []))


def _settings(context: click.Context) -> Settings:
    given = dict(context.params)

    def fields_of(kind: type[Limits | Settings]) -> dict[str, Any]:
        return {field.name: given[field.name] for field in fields(kind) if field.name in given}

    rules = PolicyOptions(
        given.get("upstream"),
        given.pop("policy", None),
        options.outputs_from(given),
        Retention(given["retention"], given["max_bytes"]),
        Servers(given["ledger"], given["artifacts"]),
        options.fields_given(context),
        AgeingSettings(enabled=given["ageing"], context=given["context"]),
    )
    return Settings(rules, limits=Limits(**fields_of(Limits)), **fields_of(Settings))
