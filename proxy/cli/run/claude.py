"""Claude Code: ANTHROPIC_BASE_URL leads it to the proxy, and its shell prefix hands output over."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from interceptors.wire.exact_json import as_list, as_object
from proxy.cli.run import http_proxies
from proxy.cli.run.detached import detach, wait_for_the_end_of
from proxy.cli.run.launch import HANDOVER, HOOKS, Launch, UnknownUpstreamError
from proxy.cli.run.proxies import Finder
from proxy.cli.terminal import say

_BASE_URL, _PREFIX = "ANTHROPIC_BASE_URL", "CLAUDE_CODE_SHELL_PREFIX"
_DEFAULT_URL = "https://api.anthropic.com"
_OUR_PREFIX = str(HOOKS / "claude-shell")
_CLOUD = re.compile(r"CLAUDE_CODE_USE_(?:BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+)")
_MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
_PROJECT_FILE, _LOCAL_FILE = ".claude/settings.json", ".claude/settings.local.json"
# With these, the work is done by another process, which has neither our variables nor a proxy that lasts.
_ELSEWHERE = ("--bg", "--background", "--tmux", "--cloud", "--environment")
_NEEDING_TRUST = (_BASE_URL, _PREFIX, *http_proxies.VARIABLES)

Settings = dict[str, Any]


def prepare(launch: Launch, finder: Finder) -> None:
    if elsewhere := [each for each in _ELSEWHERE if launch.has(each) or launch.options(each)]:
        raise click.ClickException(
            f"with {elsewhere[0]}, claude works in another process, which run can't lead through Toolweir; "
            f"start toolweir serve, and set {_BASE_URL} in claude's settings"
        )
    given = _given_settings(launch)
    in_settings = _variables_in_files(launch) | _variables(given)
    variables = launch.env | in_settings
    for name, value in variables.items():
        if _CLOUD.fullmatch(name) and value.lower() not in ("", "0", "false", "no", "off"):
            raise UnknownUpstreamError("claude", f"{name} selects an API that Toolweir does not read")
    url = variables.get(_BASE_URL) or _DEFAULT_URL
    proxy = finder.find("claude", [url], variables=variables)
    say(proxy.notice, err=True)
    ours = {_BASE_URL: proxy.base_urls[url]} | http_proxies.keeping_loopback_direct(variables)
    if proxy.digests:
        ours |= _shell_prefix(variables.get(_PREFIX, ""), proxy.url)
    launch.env |= ours
    if any(in_settings.get(name, value) != value for name, value in ours.items()):  # Settings beat variables.
        _give_settings(launch, given | {"env": as_object(given.get("env")) | ours})


def _shell_prefix(theirs: str, proxy_url: str) -> dict[str, str]:
    # Either would make every command fail. Claude Code takes what follows " -" in a prefix for its options.
    if " -" in _OUR_PREFIX or not shutil.which("/bin/bash"):
        say(f"toolweir: claude can't run {_OUR_PREFIX}, so long output is not handed over", err=True)
        return {}
    variables = {_PREFIX: _OUR_PREFIX, HANDOVER: proxy_url, "TOOLWEIR_PYTHON": sys.executable}
    if theirs and theirs != _OUR_PREFIX:
        if (program := shutil.which(theirs)) is None:
            say(f"toolweir: your {_PREFIX} is no single program, so long output is not handed over", err=True)
            return {}
        variables["TOOLWEIR_SHELL_PREFIX"] = program
    return variables


def _variables_in_files(launch: Launch) -> dict[str, str]:
    moved = launch.env.get("CLAUDE_CONFIG_DIR")
    state = _read(Path(moved or Path.home(), ".claude.json"))
    chosen = launch.option("--setting-sources")
    sources = ["user", "project", "local"] if chosen is None else [each.strip() for each in chosen.split(",")]
    variables = _variables(state)
    if "user" in sources:
        variables |= _variables(_read(Path(moved or Path.home() / ".claude", "settings.json")))
    here, checkout = Path.cwd(), _main_checkout()
    files = [
        ("project", here / _PROJECT_FILE),
        ("local", here / _LOCAL_FILE),
        ("local", checkout / _LOCAL_FILE),
    ]
    for file in (file for source, file in files if source in sources):
        own = _variables(_read(file))
        # Until the user trusts a folder, its settings must not say where the login goes, or what is run.
        if any(
            own.get(name, variables.get(name)) != variables.get(name) for name in _NEEDING_TRUST
        ) and not _is_trusted(launch, state, checkout):
            raise UnknownUpstreamError(
                "claude", f"that depends on {file}; start claude here once, and trust the folder"
            )
        variables |= own
    for file in (_MANAGED / "managed-settings.json", *sorted(_MANAGED.glob("managed-settings.d/*.json"))):
        if _BASE_URL in (managed := _variables(_read(file))):
            raise click.ClickException(f"{file} fixes {_BASE_URL}, so claude can't be led through Toolweir")
        variables |= managed
    return variables


def _main_checkout() -> Path:
    """Its local settings hold in all of its folders and worktrees, unless it is the home folder."""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        asked = ["git", "rev-parse", "--show-toplevel", "--git-common-dir"]
        said = subprocess.run(asked, capture_output=True, check=True).stdout
        top, store = (Path(os.fsdecode(each)).resolve() for each in said.splitlines())
        checkout = store.parent if store.name == ".git" else top
        if checkout != Path.home().resolve():
            return checkout
    return Path.cwd()


def _is_trusted(launch: Launch, state: Settings, checkout: Path) -> bool:
    """Claude Code asks only when it is interactive."""
    projects = as_object(state.get("projects"))
    folders = (as_object(projects.get(str(each))) for each in (checkout, Path.cwd(), *Path.cwd().parents))
    return launch.has("-p", "--print") or any(each.get("hasTrustDialogAccepted") for each in folders)


def _given_settings(launch: Launch) -> Settings:
    given = launch.option("--settings") or "{}"
    if given.lstrip().startswith("{"):
        return _parsed(given, "--settings")
    if not Path(given).exists():
        raise click.ClickException(f"--settings names {given}, and there is no such file")
    settings = _read(Path(given))
    # In a rule, one slash stands for the file's own folder. That must still hold in our copy.
    folder = Path(given).absolute().parent
    for kind in ("allow", "ask", "deny"):
        rules = as_list(as_object(settings.get("permissions")).get(kind))
        rules[:] = [
            re.sub(r"^((?:Read|Edit|Write)\()/(?!/)", lambda start: f"{start[1]}/{folder}/", str(each))
            for each in rules
        ]
    return settings


def _give_settings(launch: Launch, settings: Settings) -> None:
    """In a file, since they may hold a key and any user can read a command line."""
    for place, _ in reversed(launch.options("--settings")):
        del launch.arguments[place]
    with tempfile.NamedTemporaryFile("w", prefix="toolweir-", suffix=".json", delete=False) as file:
        json.dump(settings, file)
    launch.arguments[:0] = ["--settings", file.name]
    agent = os.getpid()

    def remove_later() -> None:
        wait_for_the_end_of(agent)
        Path(file.name).unlink()

    detach(remove_later)


def _variables(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in as_object(settings.get("env")).items()}


def _read(file: Path) -> Settings:
    try:
        return _parsed(file.read_bytes(), file)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UnknownUpstreamError("claude", f"{file} can't be read ({error.strerror})") from error


def _parsed(text: str | bytes, source: object) -> Settings:
    try:
        return as_object(json.loads(text)) if text.strip() else {}
    except ValueError as error:
        raise UnknownUpstreamError("claude", f"{source} is not valid JSON ({error})") from error
