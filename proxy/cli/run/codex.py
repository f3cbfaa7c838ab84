"""Codex: `-c` leads it to the proxy. No hook sees a command's whole output, so its limit is raised."""

import contextlib
import json
from pathlib import Path
from typing import Any

import tomli  # Codex reads TOML 1.1, and the standard library only 1.0.

from interceptors.wire.exact_json import as_object, as_text
from proxy.cli.run.http_proxies import with_all_proxy
from proxy.cli.run.launch import Launch, UnknownUpstreamError
from proxy.cli.run.proxies import Finder
from proxy.cli.terminal import say

_API_URL, _CHATGPT_URL = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_LOCAL_URL = "CODEX_OSS_BASE_URL"
_OUTPUT_LIMIT, _OUTPUT_TOKENS = "tool_output_token_limit", 100_000
_LOGIN_COMMANDS = ("login", "logout")

Config = dict[str, Any]


def prepare(launch: Launch, finder: Finder) -> None:
    if next(iter(launch.arguments), "") in _LOGIN_COMMANDS:
        return
    config = _config(launch)
    provider = as_text(config.get("model_provider")) or "openai"
    if launch.has("--oss"):
        provider = launch.option("--local-provider") or as_text(config.get("oss_provider"))
    url = _url_of(provider, config, launch)
    proxy = finder.find("codex", [url], variables=with_all_proxy(launch.env))
    say(proxy.notice, err=True)
    base_url, overrides = json.dumps(proxy.base_urls[url]), []
    if provider in _LOCAL_PORTS:
        launch.env[_LOCAL_URL] = proxy.base_urls[url]
    elif provider == "openai":
        overrides.append(f"openai_base_url={base_url}")
    elif "." in provider:  # A key's path can't quote a dot.
        overrides.append(f"model_providers={{{json.dumps(provider)}={{base_url={base_url}}}}}")
    else:
        overrides.append(f"model_providers.{provider}.base_url={base_url}")
    if proxy.digests and _OUTPUT_LIMIT not in config and not _project_limits_output(launch):
        overrides.append(f"{_OUTPUT_LIMIT}={_OUTPUT_TOKENS}")
    last = max((place.stop for place, _ in launch.options("-c", "--config")), default=0)  # The last one wins.
    launch.arguments[last:last] = [word for each in overrides for word in ("-c", each)]


def _url_of(provider: str, config: Config, launch: Launch) -> str:
    if provider in _LOCAL_PORTS:
        port = launch.env.get("CODEX_OSS_PORT") or _LOCAL_PORTS[provider]
        return launch.env.get(_LOCAL_URL) or f"http://localhost:{port}/v1"
    if provider == "openai":
        return as_text(config.get("openai_base_url")) or _url_of_the_login(launch)
    if not provider:
        raise UnknownUpstreamError("codex", "--oss names no provider; add --local-provider")
    entry = as_object(as_object(config.get("model_providers")).get(provider))
    if not (url := as_text(entry.get("base_url"))):
        raise UnknownUpstreamError("codex", f"its config has no model_providers.{provider}.base_url")
    return url


def _url_of_the_login(launch: Launch) -> str:
    if launch.env.get("CODEX_API_KEY") and launch.has("exec", "e", "review"):
        return _API_URL
    status, output, errors = launch.ask("login", "status")
    if status and not launch.env.get("OPENAI_API_KEY"):
        raise UnknownUpstreamError("codex", "that depends on its login, and it has none; run codex login")
    return _CHATGPT_URL if not status and "ChatGPT" in output + errors else _API_URL


def _config(launch: Launch) -> Config:
    """A project's own config can't choose the provider."""
    home = Path(launch.env.get("CODEX_HOME") or Path.home() / ".codex")
    files = [Path("/etc/codex/config.toml")]
    files += [] if launch.has("--ignore-user-config") else [home / "config.toml"]
    files += [home / f"{profile}.config.toml"] if (profile := launch.option("-p", "--profile")) else []
    config: Config = {}
    for layer in (*map(_read, files), *(_override(text) for _, text in launch.options("-c", "--config"))):
        _lay_over(config, layer)
    return config


def _project_limits_output(launch: Launch) -> bool:
    start = Path(launch.option("-C", "--cd") or "").resolve()
    for folder in (start, *start.parents):
        with contextlib.suppress(UnknownUpstreamError):  # Codex itself reports a broken one, if it reads it.
            if _OUTPUT_LIMIT in _read(folder / ".codex/config.toml"):
                return True
        if (folder / ".git").exists():
            break
    return False


def _read(file: Path) -> Config:
    try:
        return tomli.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UnknownUpstreamError("codex", f"{file} can't be read ({error})") from error


def _override(text: str) -> Config:
    """As Codex reads it: TOML if it can be, and otherwise a string."""
    path, _, written = text.partition("=")
    try:
        value = tomli.loads(f"value = {written}")["value"]
    except ValueError:
        value = written.strip().strip("\"'")
    for name in reversed(path.strip().split(".")):
        value = {name: value}
    return as_object(value)


def _lay_over(config: Config, layer: Config) -> None:
    for name, value in layer.items():
        if isinstance(value, dict) and isinstance(config.get(name), dict):
            _lay_over(config[name], value)
        else:
            config[name] = value
