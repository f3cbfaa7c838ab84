"""`toolweir policy`."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from interceptors.policy.upstreams import Upstream
from proxy.cli import options
from proxy.cli.terminal import say
from proxy.config.findings import PolicyError, suggestion
from proxy.config.settings import PolicyOptions, stand_in_for
from proxy.core.units import counted

if TYPE_CHECKING:
    from proxy.config.loading import Loaded

_file = click.argument("file", type=options.PATH, envvar="TOOLWEIR_POLICY")


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        for finding in error.findings:
            say(finding, err=True)
        click.get_current_context().exit(1)


def load_file(
    file: Path,
    upstream: Upstream | None,
    *,
    needs_secrets: bool = True,
    variables: Mapping[str, str] = os.environ,
) -> "Loaded":
    from proxy.config.document import read_bytes
    from proxy.config.loading import load

    def variable(name: str) -> str | None:
        value = variables.get(name)
        return value if value or needs_secrets else stand_in_for(name)

    with reporting():
        return load(str(file), read_bytes(file), PolicyOptions(upstream), variable)


@click.group()
def policy() -> None:
    """Write a policy file, check it, and ask what it allows."""


@policy.command()
@_file
@options.upstream
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
def check(file: Path, upstream: Upstream | None, strict: bool) -> None:
    """Check FILE as `serve` would read it, with this shell's variables."""
    loaded = load_file(file, upstream)
    for warning in loaded.warnings:
        say(warning, err=True)
    parts = {
        "upstream": len(loaded.policy.upstreams),
        "model alias": len(loaded.policy.aliases),
        "caller": len(loaded.policy.callers),
        "route": sum(len(caller.routes) for caller in loaded.policy.callers.values()),
        "warning": len(loaded.warnings),
    }
    counts = (counted(number, name) for name, number in parts.items())
    say(f"{file} is valid: {', '.join(counts)}")
    click.get_current_context().exit(int(strict and bool(loaded.warnings)))


@policy.command()
@_file
@options.upstream
@click.option("--caller", help="Who calls.")
@click.option("--to", metavar="NAME", help="The upstream. By default, the model's.")
@click.option("--model", help="The model that the caller names.")
@click.option("--method", default="POST", show_default=True)
@click.option("--path", help="Within the upstream. By default /v1/chat/completions, or an MCP endpoint.")
@click.option("--tool", help="The MCP tool that it calls.")
@click.option("--hop", type=click.IntRange(0, 10**8), metavar="N", help="The hop count of a Herald task.")
@click.option("--body", default="{}", metavar="JSON", help="The rest of the request.")
def explain(file: Path, upstream: Upstream | None, caller: str | None, **request: Any) -> None:
    """Say whether a call would be allowed, and by which rule. Exits with 1 if it would not."""
    from interceptors.policy.model import LOCAL_USER
    from proxy.config.explanation import Question, explain_call

    loaded = load_file(file, upstream, needs_secrets=False)
    callers = loaded.policy.callers
    if callers and caller not in callers:
        hint = suggestion(caller or "", callers)
        raise click.UsageError(f"name one of the policy's callers with --caller; {hint}")
    try:
        allowed, lines = explain_call(loaded, callers.get(caller or "", LOCAL_USER), Question(**request))
    except ValueError as error:
        raise click.UsageError("--body must be a JSON object") from error
    say("\n".join(lines))
    click.get_current_context().exit(int(not allowed))


@policy.command()
def schema() -> None:
    """Print the file's JSON Schema, for an editor."""
    from proxy.config.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


@policy.command()
@click.argument("file", type=options.PATH, required=False)
@options.upstream
@click.option("--caller", help="The agent's name in the policy, or the first profile's.")
@click.option(
    "--from-hermes",
    metavar="CONFIG",
    type=options.PATH,
    multiple=True,
    help="Import a Hermes profile, by its config.yaml or its home. Repeat it for each profile.",
)
def init(
    file: Path | None, upstream: Upstream | None, caller: str | None, from_hermes: tuple[Path, ...]
) -> None:
    """Write a first policy to FILE, which must not exist, or else print it."""
    from proxy.cli.hermes.config import ConfigError
    from proxy.cli.hermes.importing import policy_for
    from proxy.config import starter

    url = f"{upstream}?{upstream.query}".rstrip("?") if upstream else None
    name = str(file or "FILE")
    try:
        made = policy_for(from_hermes, url, caller, name) if from_hermes else starter.plain(url, caller)
    except ConfigError as error:
        raise click.ClickException(str(error)) from error
    if file is None:
        click.echo(made.text(), nl=False)
    else:
        try:
            with file.open("x", encoding="utf-8") as output:
                output.write(made.text())
        except OSError as error:
            raise click.ClickException(f"can't create {file}: {(error.strerror or '').lower()}") from error
    say(made.instructions(shlex.quote(name)), err=True)
