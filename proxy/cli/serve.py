"""`toolweir serve`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from interceptors.policy.upstreams import Upstream
from proxy.cli import options
from proxy.cli.options import DURATION, SIZE, setting
from proxy.config.settings import DEFAULT_PORT, PolicyOptions, Settings
from proxy.core.limits import Limits
from proxy.core.units import show_size
from storage.artifacts.retention import Retention
from storage.backends.location import Servers

_LIMITS = Limits()
_ALSO_IN_A_POLICY = {name: name for name in ("mode", *options.OUTPUT_SIZES, "max_bytes")} | {
    "retention": "seconds"
}


@click.command()
@options.upstream
@options.policy("Callers and routes.")
@setting(
    "--host", default="127.0.0.1", help="Where to listen. Only a policy with callers may leave loopback."
)
@setting(
    "--port", type=click.IntRange(0, 65535), metavar="N", default=DEFAULT_PORT, help="0 picks a free one."
)
@setting(
    "--capture-port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Also be an HTTPS_PROXY here, for programs whose URL is built in. Needs the extra `capture`.",
)
@setting(
    "--workers", type=click.IntRange(1, 256), metavar="N", default=1, help="Processes that serve the port."
)
@options.data
@options.servers
@options.outputs
@options.retention
@setting(
    "--max-body", type=SIZE, default=show_size(_LIMITS.max_body), help="The largest request, decompressed."
)
@setting(
    "--max-calls", type=click.IntRange(1), metavar="N", default=_LIMITS.max_calls, help="Calls open at once."
)
@setting(
    "--max-buffered", type=SIZE, default=show_size(_LIMITS.max_buffered), help="All open requests together."
)
@setting("--upload-timeout", type=DURATION, default=_LIMITS.upload_seconds, help="Wait for a request's body.")
@setting(
    "--download-timeout",
    type=DURATION,
    default=_LIMITS.download_seconds,
    help="Wait for a client that has stopped reading.",
)
@setting("--connect-timeout", type=DURATION, default=_LIMITS.connect_seconds, help="Wait for a connection.")
@setting(
    "--idle-timeout",
    type=DURATION,
    default=_LIMITS.idle_seconds,
    help="Wait for more of a reply, keepalives aside; 0 is forever.",
)
@setting(
    "--drain-timeout", type=DURATION, default=_LIMITS.drain_seconds, help="Wait for open calls on SIGTERM."
)
@setting("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@setting("--log-format", type=click.Choice(["text", "json"]), default="text")
def serve(
    upstream: Upstream | None,
    policy: Path | None,
    host: str,
    port: int,
    data: Path,
    log_level: str,
    **given: Any,
) -> None:
    """Run the proxy. Each option also reads a variable: --max-body reads TOOLWEIR_MAX_BODY."""
    from proxy.server import process
    from proxy.telemetry import logs
    from proxy.transport.listening import StartError

    if upstream is None and policy is None:
        raise click.UsageError(
            "name the model server with --upstream, such as --upstream http://127.0.0.1:8080/v1, "
            "or give a --policy"
        )
    source = click.get_current_context().get_parameter_source
    settings = Settings(
        PolicyOptions(
            upstream,
            policy,
            options.outputs_from(given),
            Retention(given["retention"], given["max_bytes"]),
            Servers(given["ledger"], given["artifacts"]),
            frozenset(
                field
                for name, field in _ALSO_IN_A_POLICY.items()
                if source(name) is not ParameterSource.DEFAULT
            ),
        ),
        data,
        host,
        port,
        Limits(
            max_body=given["max_body"],
            max_calls=given["max_calls"],
            max_buffered=given["max_buffered"],
            upload_seconds=given["upload_timeout"],
            download_seconds=given["download_timeout"],
            connect_seconds=given["connect_timeout"],
            idle_seconds=given["idle_timeout"],
            drain_seconds=given["drain_timeout"],
        ),
        capture_port=given["capture_port"],
        workers=given["workers"],
    )
    try:
        logs.configure(log_level, as_json=given["log_format"] == "json")
        process.serve(settings)
    except StartError as error:
        raise click.ClickException(str(error)) from error
