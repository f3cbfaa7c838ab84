"""Where Hermes sends model calls, going by its config."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from proxy.cli.hermes.config import Config
from proxy.cli.hermes.home import Home

_FOLLOW_THE_MAIN_MODEL = ("", "auto", "main", "custom")
_SIDE_TASKS = (
    "compression", "vision", "web_extract", "approval", "title_generation", "mcp", "memory_query_rewrite",
    "goal_judge", "monitor", "skills_hub", "tts_audio_tags", "triage_specifier", "kanban_decomposer",
    "profile_describer",
)  # fmt: skip
# Hermes sends OpenAI's only to the main model's address.
_PROVIDERS_KEY = re.compile(r"(?!TOOLWEIR_|OPENAI_)\w+_API_KEY")
_WELL_KNOWN = {
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com/v1",
    "openai": "https://api.openai.com/v1",
    "openai-api": "https://api.openai.com/v1",
}


@dataclass(frozen=True, slots=True)
class Target:
    setting: str
    provider: str
    url: str
    """Empty where only Hermes knows the provider's address."""
    key: str = ""
    """As the config writes it, so perhaps as ${NAME}."""
    model: str = ""
    api_mode: str = ""
    is_automatic: bool = False
    """It uses the main model until that fails, and then any provider that Hermes has a key for."""

    @property
    def path(self) -> str:
        """Its setting, as `Config` names it."""
        return re.sub(r"\[(\d+)\]", r".\1", self.setting)

    def goes_through(self, proxy: str) -> bool:
        return f"{_comparable(self.url)}/".startswith(f"{_comparable(proxy)}/")

    @property
    def label(self) -> str:
        """Without a URL's user, path and query, any of which can hold a key."""
        if self.is_automatic:
            return "any provider that Hermes has a key for, once a call has failed"
        host = re.match(r"\w+://(?:[^/]*@)?([^/?#]*)", self.url)
        return host[1] if host else f"the provider {self.provider or 'that Hermes picks'}"


def main_target(home: Home, config: Config) -> Target:
    model = config.get("model")
    return _target(home, config, "model", model if isinstance(model, dict) else {})


def override_of(home: Home) -> Target | None:
    """Hermes prefers this variable to model.base_url."""
    url = home.variables.get("CUSTOM_BASE_URL", "").strip()
    return Target("CUSTOM_BASE_URL", "custom", url) if url else None


def other_targets(home: Home, config: Config) -> Iterator[Target]:
    """Fallbacks, side tasks and subagents that have a provider of their own."""
    places = {key: config.get(key) for key in ("fallback_providers", "fallback_model", "delegation")}
    tasks = config.get("auxiliary")
    for name, task in tasks.items() if isinstance(tasks, dict) else ():
        if isinstance(task, dict) and task.get("enabled") is not False:
            places[f"auxiliary.{name}"] = task
            places[f"auxiliary.{name}.fallback_chain"] = task.get("fallback_chain")
    for key, value in places.items():
        entries = {f"{key}[{n}]": e for n, e in enumerate(value)} if isinstance(value, list) else {key: value}
        for setting, entry in entries.items():
            if isinstance(entry, dict):
                target = _target(home, config, setting, entry)
                if target.url or target.provider not in _FOLLOW_THE_MAIN_MODEL:
                    yield target
    has_keys = any(value and _PROVIDERS_KEY.fullmatch(name) for name, value in home.variables.items())
    for name in _SIDE_TASKS if has_keys or (home.folder / "auth.json").exists() else ():
        provider, url, enabled = (
            config.get(f"auxiliary.{name}.{key}") for key in ("provider", "base_url", "enabled")
        )
        if provider in (None, "", "auto") and not url and enabled is not False:
            yield Target(f"auxiliary.{name}", "auto", "", is_automatic=True)


def _target(home: Home, config: Config, setting: str, entry: dict[str, Any]) -> Target:
    provider = home.expand(entry.get("provider")).lower()
    named = _named_provider(config, provider.removeprefix("custom:"))
    own = entry.get("base_url")
    listed = named.get("base_url") or named.get("url") or named.get("api")
    url = home.expand(listed or own if setting == "model" else own or listed)
    if (setting, provider) == ("model", "openrouter"):  # Hermes passes over base_url for this one
        url = home.variables.get("OPENROUTER_BASE_URL", "")
    variable = named.get("key_env") or entry.get("key_env") or entry.get("api_key_env")
    key = named.get("api_key") or entry.get("api_key") or (f"${{{variable}}}" if variable else "")
    mode = str(entry.get("api_mode") or entry.get("transport") or named.get("api_mode") or "")
    model, url = str(entry.get("model") or ""), url or _WELL_KNOWN.get(provider, "")
    target = Target(setting, provider, url, str(key), model, mode)
    return replace(target, key=target.key or _key_variable(home, target))


def _named_provider(config: Config, name: str) -> dict[str, Any]:
    by_key, listed = config.get("providers"), config.get("custom_providers")
    entries = list(by_key.items()) if isinstance(by_key, dict) else []
    if isinstance(listed, list):
        entries += [(entry.get("name"), entry) for entry in listed if isinstance(entry, dict)]
    found = (entry for key, entry in entries if str(key).lower().replace(" ", "-") == name)
    return next((entry for entry in found if isinstance(entry, dict)), {})


def _key_variable(home: Home, target: Target) -> str:
    """Hermes picks a key's variable by the provider's name or host, and sees neither behind the proxy."""
    try:
        vendor = (urlsplit(target.url).hostname or "").split(".")[-2:-1]
    except ValueError:
        vendor = []
    names = (re.sub(r"\W", "_", f"{name}_API_KEY").upper() for name in (target.provider, *vendor))
    return next((f"${{{name}}}" for name in names if home.variables.get(name)), "")


def _comparable(url: str) -> str:
    return re.sub(r"://localhost(?=[:/]|$)", "://127.0.0.1", url.rstrip("/").lower())
