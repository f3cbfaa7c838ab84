"""A first policy, from nothing or from a Hermes config. No secret is copied into it."""

import json
import re
from pathlib import Path
from typing import Any

from interceptors.policy.upstreams import Upstream
from interceptors.wire.exact_json import as_list, as_object, as_text
from proxy.config.document import PolicyDocument, read_bytes
from proxy.config.findings import Key
from proxy.config.settings import DEFAULT_PORT

_PROXY = f"http://127.0.0.1:{DEFAULT_PORT}"
_USUAL_MODEL_SERVER = "http://127.0.0.1:8080/v1"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_MODEL_UPSTREAM = "local"


class Starter:
    def __init__(self, caller: str, *, allow_self: bool = False) -> None:
        self.caller = _name(caller)
        self.allow_self = allow_self
        self.admin = "admin" if self.caller.lower() == "operator" else "operator"
        self.key_variable = _variable(self.caller, "TOOLWEIR_KEY")
        self.admin_variable = _variable(self.admin, "TOOLWEIR_KEY")
        self.upstreams: dict[str, str] = {}
        self.routes: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        """What to export, and where its value comes from."""
        self.steps: list[str] = []

    def text(self) -> str:
        lines = ["version: 1", "", "upstreams:"]
        lines += [f"  {name}: {{{entry}}}" for name, entry in self.upstreams.items()]
        lines += ["", "callers:", f"  {self.caller}:", f'    key: "${{{self.key_variable}}}"']
        lines += ["    allow_self: true"] * self.allow_self
        lines += ["    max_hops: 4", "    routes:  # no entry, no call"]
        lines += [f"      {to}: {{capabilities: [{granted}]}}" for to, granted in self.routes.items()]
        lines += [f"  {self.admin}:", f'    key: "${{{self.admin_variable}}}"', "    admin: true"]
        return "\n".join(lines) + "\n"

    def instructions(self) -> str:
        made = dict.fromkeys([self.key_variable, self.admin_variable], "$(openssl rand -hex 24)")
        exports = [f"  export {name}={value}" for name, value in (made | self.variables).items()]
        return "\n".join(["Set these where Toolweir runs:", *exports, *self.steps])

    def add(self, name: str, kind: str, url: str, key: str, capabilities: list[str]) -> None:
        address, _, query = url.partition("?")
        if query and not _VARIABLE.search(query):
            url = f"{address}?{self._reference(name, 'QUERY', 'what follows ? in its URL')}"
        entry = f"kind: {kind}, url: {json.dumps(url)}"
        if given := _VARIABLE.fullmatch(key):
            self.variables[given[1]] = f"...  # the key of {name}, moved from Hermes's .env"
        elif key:
            key = self._reference(name, "API_KEY", "its key, moved from Hermes's config")
        entry += f', api_key: "{key}"' if key else ""
        self.upstreams[name] = entry
        if capabilities:
            self.routes[name] = ", ".join(capabilities)

    def _reference(self, name: str, suffix: str, source: str) -> str:
        variable = _variable(name, suffix)
        while variable in self.variables:
            variable += "_"
        self.variables[variable] = f"...  # for {name}: {source}"
        return f"${{{variable}}}"


def plain(url: str | None, caller: str | None) -> Starter:
    starter = Starter(caller or "agent")
    starter.add(_MODEL_UPSTREAM, "model", url or _USUAL_MODEL_SERVER, "", ["infer"])
    starter.steps.append(
        f"Give the agent the base URL {_PROXY}/v1, and {starter.key_variable} as its API key."
    )
    return starter


def from_hermes(path: Path, url: str | None, caller: str | None) -> Starter:
    """Raises PolicyError."""
    document = PolicyDocument(str(path), read_bytes(path))
    config = as_object(document.value)
    herald, model = as_object(config.get("hermes_herald")), as_object(config.get("model"))
    profiles = as_object(herald.get("profiles"))
    section = ("hermes_herald", "profiles")
    if not profiles:
        raise document.error(section, "there are no profiles to import")
    folder = path.absolute().parent
    profile_name = folder.name if folder.parent.name == "profiles" else "default"
    caller = caller or as_text(herald.get("origin_name")) or profile_name
    starter = Starter(caller, allow_self=as_text(herald.get("allow_self")).lower() == "true")
    starter.steps.append(f"Then set these in {path}, with {starter.key_variable} in Hermes's .env:")
    key = f"api_key: ${{{starter.key_variable}}}"

    if url or (model.get("base_url") and not as_text(model["base_url"]).startswith(_PROXY)):
        name = _MODEL_UPSTREAM + "-model" * (_MODEL_UPSTREAM in profiles)
        own_key = as_text(model.get("api_key"))
        url = url or _url(document, ("model", "base_url"), model["base_url"])
        starter.add(name, "model", url, "" if own_key == "none" else own_key, ["infer"])
        starter.steps.append(f"  model: base_url: {_PROXY}/v1, {key}")
    for original, entry in profiles.items():
        name, profile, place = _name(original), as_object(entry), (*section, original)
        granted = [each for each in ("dispatch", "chat") if each in as_list(profile.get("capabilities"))]
        target = _url(document, (*place, "url"), profile.get("url"))
        starter.add(name, "agent", target, as_text(profile.get("api_key")), granted)
        note = "" if granted else " (it has no capabilities in Herald, so it gets no route)"
        starter.steps.append(f"  {'.'.join(place)}: url: {_PROXY}/to/{name}, {key}{note}")
    if not starter.routes:
        raise document.error(section, "no profile has capabilities")
    return starter


def _url(document: PolicyDocument, place: Key, value: Any) -> str:
    try:
        if "${" not in as_text(value) and Upstream.parse("", as_text(value)).origin == _PROXY:
            raise ValueError("it already leads to Toolweir; import a config that has the target's own URL")
    except ValueError as error:
        raise document.error(place, str(error)) from None
    return as_text(value)


def _name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("_.-")[:64] or "agent"


def _variable(name: str, suffix: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", f"{name.upper()}_{suffix}")
