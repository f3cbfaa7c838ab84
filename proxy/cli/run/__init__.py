"""`toolweir run`: a coding agent, through Toolweir.

The agent takes this process's place, so the terminal, signals and the exit status are simply its own.
"""

import importlib
import os
import shutil
import signal
from pathlib import Path

import click

from proxy.cli import options
from proxy.config.settings import DEFAULT_PORT

_AGENTS = {"claude": "Claude Code", "codex": "Codex", "opencode": "opencode", "pi": "pi"}
_ABOUT_ITSELF = [(flag,) for flag in ("--help", "-h", "--version", "-v", "-V")]


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("agent", type=click.Choice([*_AGENTS]))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGS]")
@options.setting("--url", type=options.PROXY_URL, help="A Toolweir to use. It must front the agent's model.")
@options.number("--port", 1, 65535, default=DEFAULT_PORT, help="Where to look for one on this machine.")
@click.option("--separate", is_flag=True, help="Start a Toolweir for this run, even if one is running.")
@options.data
def run(
    agent: str, arguments: tuple[str, ...], url: str | None, port: int, separate: bool, data: Path
) -> None:
    """Start a coding agent through Toolweir.

    The agent keeps its settings, its login and its model, and none of its files is changed.

    \b
    What follows -- is for the agent:  toolweir run claude -- --continue
    """
    from proxy.cli.run.http_proxies import keeping_loopback_direct
    from proxy.cli.run.launch import Launch
    from proxy.cli.run.proxies import Finder

    if (program := shutil.which(agent)) is None:
        raise click.ClickException(f"there is no `{agent}` on PATH; install {_AGENTS[agent]} first")
    finder = Finder(url or f"http://127.0.0.1:{port}", bool(url), separate, str(data))
    launch = Launch(program, [*arguments], dict(os.environ))
    if arguments not in _ABOUT_ITSELF:
        importlib.import_module(f"{__name__}.{agent}").prepare(launch, finder)
        launch.env |= keeping_loopback_direct(launch.env)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the agent would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, [agent, *launch.arguments], launch.env)
    except OSError as error:
        raise click.ClickException(
            f"{program} can't be started: {error.strerror}; install it again"
        ) from error
