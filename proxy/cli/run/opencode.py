"""opencode: OPENCODE_CONFIG_CONTENT leads it to the proxy, and adds the plugin that hands output over.

Its settings have many layers, and a catalogue has its providers' URLs, so opencode itself is asked for both.
"""

import json
import os
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from string import Template
from typing import Any

from interceptors.wire.exact_json import as_list, as_object, as_text, load_object
from proxy.cli.run.launch import HANDOVER, HOOKS, Launch, UnknownUpstreamError
from proxy.cli.run.proxies import Finder
from proxy.cli.terminal import say

_CONTENT = "OPENCODE_CONFIG_CONTENT"
# The catalogue leaves these to the SDK, which reads a variable first.
_SDK_URLS = {
    "@ai-sdk/anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1"),
    "@ai-sdk/openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
}
# With any plugin, opencode first waits for an npm install of its own. Offline, that would retry for a minute.
_IMPATIENT_NPM = {"npm_config_fetch_retries": "0", "npm_config_fetch_timeout": "10000"}
# Either of these can have the name of a folder.
_COMMANDS = ("run", "serve", "web", "acp", "pr", "github", "agent")
_TAKING_A_VALUE = ("-m", "--model", "--agent", "--prompt", "-s", "--session", "--hostname", "--log-level")
_OTHER_APIS = re.compile(r"google|bedrock")
_OBJECT = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)


def prepare(launch: Launch, finder: Finder) -> None:
    try:
        content = as_object(json.loads(launch.env.get(_CONTENT) or "{}"))
    except ValueError as error:
        raise UnknownUpstreamError("opencode", f"{_CONTENT} is not plain JSON ({error})") from error
    if launch.has("attach") or launch.option("--attach"):
        raise UnknownUpstreamError("opencode", "it attaches to a server; start that with toolweir run")
    config = next(iter(_ask(launch, "debug", "config")), {})
    providers = _providers(launch, config)
    urls = {name: url for name, url in providers.items() if url}
    chosen = _chosen_provider(launch, config)
    if not urls or (chosen and chosen not in urls):
        which = f"the provider {chosen} has no" if chosen else "no provider has a"
        raise UnknownUpstreamError(
            "opencode", f"{which} single URL of an API that Toolweir reads; set its options.baseURL"
        )

    proxy = finder.find("opencode", [urls[chosen]] if chosen else [*urls.values()], [*urls.values()])
    routed = {name: proxy.base_urls[url] for name, url in urls.items() if url in proxy.base_urls}
    say(proxy.notice, err=True)
    if direct := sorted(providers.keys() - routed.keys()):
        say(f"toolweir: calls to these providers go past it: {', '.join(direct)}", err=True)
    for name, url in routed.items():
        content.setdefault("provider", {}).setdefault(name, {}).setdefault("options", {})["baseURL"] = url
    if proxy.digests and not (launch.has("--pure") or launch.env.get("OPENCODE_PURE") in ("1", "true")):
        impatient = {name: value for name, value in _IMPATIENT_NPM.items() if name not in launch.env}
        launch.env |= impatient | {"TOOLWEIR_BORROWED": json.dumps([*impatient])}
        content["plugin"] = [*as_list(content.get("plugin")), (HOOKS / "opencode.mjs").as_uri()]
        launch.env |= {HANDOVER: proxy.url, "TOOLWEIR_PROVIDERS": json.dumps([*routed])}
    launch.env[_CONTENT] = json.dumps(content)


def _chosen_provider(launch: Launch, config: dict[str, Any]) -> str:
    """Nothing where opencode will take the last one used."""
    agent = launch.option("--agent") or config.get("default_agent") or "build"
    of_agent = as_object(as_object(config.get("agent")).get(agent)).get("model")
    return as_text(launch.option("-m", "--model") or of_agent or config.get("model")).partition("/")[0]


def _providers(launch: Launch, config: dict[str, Any]) -> dict[str, str]:
    """Each that can be used, with its base URL. That is empty unless one URL of ours can stand for it."""
    urls: defaultdict[str, set[str]] = defaultdict(set)
    for model in _ask(launch, "models", "--verbose"):
        name, api = as_text(model.get("providerID")), as_object(model.get("api"))
        options = as_object(as_object(as_object(config.get("provider")).get(name)).get("options"))
        variable, default = _SDK_URLS.get(sdk := as_text(api.get("npm")), ("", ""))
        url = as_text(options.get("baseURL") or api.get("url")) or launch.env.get(variable) or default
        url = Template(url).safe_substitute(launch.env)
        urls[name].add("" if _OTHER_APIS.search(sdk) or "${" in url else url)
    if "openai" in urls and _has_a_chatgpt_login(launch):
        urls["openai"] = {""}
    return {name: found.pop() if len(found) == 1 else "" for name, found in urls.items()}


def _has_a_chatgpt_login(launch: Launch) -> bool:
    """With one, opencode sends its calls to ChatGPT whatever the base URL is."""
    file = Path(launch.env.get("XDG_DATA_HOME") or Path.home() / ".local/share", "opencode/auth.json")
    return file.is_file() and as_object(load_object(file.read_bytes()).get("openai")).get("type") == "oauth"


def _project(launch: Launch) -> str | None:
    """The folder whose settings will hold, where the arguments name one."""
    words = [each for each in launch.words(*_TAKING_A_VALUE) if each in _COMMANDS or os.path.isdir(each)]  # noqa: PTH112, as Path's raises for a long message
    named = launch.option("--dir") or (words[0] if words and words[0] not in _COMMANDS else None)
    return str(Path(named).absolute()) if named and Path(named).is_dir() else None


def _ask(launch: Launch, *command: str) -> list[dict[str, Any]]:
    # Every command begins an npm install, under a lock. One that exits at once must leave neither behind.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        apart = {"XDG_STATE_HOME": scratch, "npm_config_cache": scratch, "npm_config_offline": "true"}
        status, output, errors = launch.ask(
            *command, *["--pure"] * launch.has("--pure"), folder=_project(launch), **apart
        )
    if status:
        raise UnknownUpstreamError(
            "opencode", f"`opencode {' '.join(command)}` failed: {errors.strip()[-500:]}"
        )
    return [load_object(each.encode()) for each in _OBJECT.findall(output)]
