"""`toolweir setup`."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from interceptors.policy.upstreams import is_loopback
from proxy.cli import options
from proxy.cli.hermes import display
from proxy.cli.hermes.home import Home
from proxy.cli.policy import load_file
from proxy.cli.terminal import say
from proxy.config.settings import DEFAULT_PORT
from proxy.core.control_codes import printable

if TYPE_CHECKING:
    from proxy.cli.hermes.plans import Plan

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("expected a variable's name, such as EMILY_KEY, and not the key itself")
    return name


@click.group()
def setup() -> None:
    """Point an agent at Toolweir."""


@setup.command()
@options.hermes_home
@options.proxy_address
@click.option(
    "--key-env",
    type=options.Parsed("name", _variable_name),
    help="The variable with Hermes's key as a caller, if the policy has callers.",
)
@options.policy("The policy whose upstreams are to serve Hermes's other models, Herald and MCP servers.")
@click.option("--allow-bypass", is_flag=True, help="Go on even if some of those can't go through Toolweir.")
@click.option("--yes", "-y", is_flag=True, help="Don't ask. Without a terminal, it is required.")
@click.option("--dry-run", is_flag=True, help="Show the change, and write nothing.")
@click.option("--undo", is_flag=True, help="Take the change back, and keep your later edits.")
def hermes(
    home: Path,
    url: str | None,
    port: int | None,
    key_env: str | None,
    policy: Path | None,
    allow_bypass: bool,
    yes: bool,
    dry_run: bool,
    undo: bool,
) -> None:
    """Send Hermes's calls through Toolweir, and install the plugin and its context engine."""
    from proxy.cli.hermes import chats, plans
    from proxy.cli.hermes.config import Config, ConfigError

    if not home.is_dir():
        raise click.ClickException(f"there is no Hermes home at {home}; run Hermes once, or set HERMES_HOME")
    files = Home(home)
    url = options.address_from(url, port, files.plugin_settings.get("url"))
    rules, is_unfinished = None, False
    try:
        config = Config(files.config)
        if undo:
            plan = plans.undoing(files, config)
        else:
            known = files.variables | dict(os.environ)
            rules = load_file(policy, None, needs_secrets=False, variables=known).policy if policy else None
            plan = plans.setting_up(files, config, url, key_env, rules, allow_bypass=allow_bypass)
            plan.record.policy = str(policy.absolute()) if policy else plan.record.policy
        _show(plan)
        if not (plan.changes_config or plan.changes_plugin or plan.earlier_chats.upstreams):
            click.echo("There is nothing to undo." if undo else "Hermes is already set up.")
        elif dry_run:
            click.echo("This was a dry run, so nothing is changed.")
        elif yes or _is_confirmed():
            changes_plugin = plan.changes_plugin
            if backup := plan.carry_out():
                say(f"The config as it was is in {backup}")
            if rules and plan.earlier_chats.upstreams:
                outcomes, is_unfinished = chats.hand_over(plan.earlier_chats, url, rules)
                say("\n".join(outcomes))
            is_changed = plan.changes_config or changes_plugin
            click.echo(
                "Done. Restart Hermes if it is running." if is_changed else "Hermes is already set up."
            )
        else:
            raise click.ClickException("nothing is changed")
    except plans.BypassError as error:
        why = "Calls could go there unchecked, even one that Toolweir has refused, so nothing is changed"
        raise click.ClickException(
            f"{'. '.join(error.args)}. {why}. To accept that, add --allow-bypass"
        ) from error
    except ConfigError as error:
        raise click.ClickException(f"{error}. Nothing is changed; mend it and run this again") from error
    except OSError as error:
        raise click.ClickException(f"can't write in {home}: {error.strerror}. The config is whole") from error
    if not undo:
        file = str(policy or plan.record.policy or ("YOUR_POLICY_FILE" if key_env else ""))
        say(_next_steps(url, plan.record.upstream, file, home, is_unfinished=is_unfinished))


def _is_confirmed() -> bool:
    if not sys.stdin.isatty():
        raise click.ClickException(
            "there is no terminal to ask, so nothing is changed; add --yes to apply this"
        )
    return click.confirm("Apply this?")


def _show(plan: "Plan") -> None:
    if plan.changes_config:
        for line in display.diff(str(plan.config.path), plan.config.text, plan.text, plan.config.values):
            click.secho(printable(line), fg=_COLOURS[line[0]])
    if plan.changes_plugin:
        verb = "Remove" if plan.plugin_settings is None else "Install"
        say(f"{verb} the plugin: {plan.home.plugin}")
    for session, upstream in plan.earlier_chats.upstreams.items():
        say(f"Give Herald's chat {session} at {upstream} to {plan.earlier_chats.caller}, if it has no owner")
    for note in plan.notes:
        say(f"Note: {note}")


def _next_steps(url: str, upstream: str, policy: str, home: Path, *, is_unfinished: bool) -> str:
    address = urlsplit(url)
    place = "" if home == Path.home() / ".hermes" else f" --hermes-home {shlex.quote(str(home))}"
    server = shlex.quote(display.masked(upstream)) if upstream else "YOUR_MODEL_SERVER_URL"
    source = f"--policy {shlex.quote(policy)}" if policy else f"--upstream {server}"
    again = f"  toolweir setup hermes{place} {source}  # gives Herald's chats their owner\n" * is_unfinished
    check = f"{again}  toolweir doctor{place}"
    if not is_loopback(address.hostname or ""):
        return f"Hermes needs Toolweir at {url}{f', run with {source}' * bool(policy)}. Check with:\n{check}"
    port = "" if address.port in (None, DEFAULT_PORT) else f" --port {address.port}"
    return f"Start the proxy, then check it:\n  toolweir serve {source}{port}\n{check}"
