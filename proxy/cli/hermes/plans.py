"""What setup and its undoing would change. Nothing is written until a plan is carried out."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from interceptors.policy.model import Caller, Capability, Policy
from proxy.cli.hermes import chats, engines, providers
from proxy.cli.hermes.config import DISABLED, ENABLED, ENGINE, Config, ConfigError
from proxy.cli.hermes.home import PLUGIN, Home, read_json, write, write_json
from proxy.cli.hermes.relaying import Relaying
from proxy.cli.hermes.rerouting import Rerouting, model_upstreams_at
from proxy.cli.hermes.services import services_of
from proxy.config.settings import stand_in_for

LIMIT = "tool_output.max_bytes"
# The plugin sets this variable. Without the plugin the value is no number, so Hermes takes its default.
RAISED_LIMIT = "${TOOLWEIR_OUTPUT_LIMIT}"
STOCK_LIMIT = 50_000
# What the plugin raises it to. A limit as high as that is of no use without the plugin.
_HIGHEST_LIMIT = 20_000_000


class BypassError(Exception):
    """Its arguments say, for each setting that leads past Toolweir, why setup can't change that."""


@dataclass(slots=True)
class Record:
    """What `--undo` needs, over however many runs."""

    changes: dict[str, list[Any]] = field(default_factory=dict)
    """The user's value and ours, by key."""
    upstream: str = ""
    backup: str | None = None
    """The file to put back whole, for as long as the config's hash is `written`."""
    written: str = ""
    policy: str = ""
    """The file that --policy last named."""

    @classmethod
    def of(cls, home: Home) -> "Record":
        try:
            return cls(**read_json(home.record))
        except TypeError:
            return cls()


@dataclass(slots=True)
class Plan:
    home: Home
    config: Config
    text: str
    plugin_settings: dict[str, Any] | None
    """None to remove the plugin."""
    record: Record
    notes: list[str] = field(default_factory=list)
    earlier_chats: chats.Chats = field(default_factory=chats.Chats)

    @property
    def changes_config(self) -> bool:
        return self.text != self.config.text

    @property
    def changes_plugin(self) -> bool:
        if self.plugin_settings is None:
            return self.home.plugin.exists()
        return not self.home.plugin_is_current or self.home.plugin_settings != self.plugin_settings

    def carry_out(self) -> str | None:
        """Returns the backup's path. The plugin is in place before the config names it."""
        home, config, record = self.home, self.config, self.record
        if Config(config.path).text != config.text:
            raise ConfigError(f"{config.path} changed while the question was open")
        backup = home.back_up(config.text.encode()) if self.changes_config and config.exists else None
        if self.plugin_settings is not None:
            home.install_plugin(self.plugin_settings)
            if self.changes_config:
                if record.written != _hash(config.text):
                    record.backup = backup.name if backup and not record.written else None
                record.written = _hash(self.text)
            write_json(home.record, asdict(record))
        if self.changes_config:
            write(config.path, self.text.encode())
        if self.plugin_settings is None:
            home.remove_plugin()
            home.record.unlink(missing_ok=True)
        return str(backup) if backup else None


def setting_up(
    home: Home,
    config: Config,
    url: str,
    key_variable: str | None,
    policy: Policy | None,
    *,
    allow_bypass: bool,
) -> Plan:
    """Raises BypassError."""
    record, main = Record.of(home), providers.main_target(home, config)
    if not any(main.goes_through(ours) for ours in (url, home.plugin_settings.get("url") or url)):
        record.upstream = main.url
    caller = _caller_with(home, policy, f"${{{key_variable}}}" if key_variable else main.key)
    wanted = _model_settings(config, main, url, key_variable) | _plugin_settings(config)
    if wanted.get("model.base_url", main.url) == f"{url}/v1" and policy:
        wanted |= _own_server(config, url, record.upstream, policy, caller, is_new=not main.goes_through(url))
    main = replace(
        main, url=wanted.get("model.base_url", main.url), key=wanted.get("model.api_key", main.key)
    )
    others = _others_rerouted(home, config, Rerouting(url, main, record.upstream, policy))
    relayed = Relaying(url, main.key, home.plugin_settings, policy, caller)
    for service in services_of(home, config):
        relayed.add(service)
    # No refused call falls back to these, so they don't stop a user who has no policy to enforce.
    if (obstacles := others.obstacles + (relayed.obstacles if policy else [])) and not allow_bypass:
        raise BypassError(*obstacles)
    wanted |= others.edits | relayed.edits
    edits = {key: value for key, value in wanted.items() if value != config.get(key)}
    for key, value in edits.items():
        users, ours = record.changes.get(key, (None, None))
        still_ours = key in record.changes and config.get(key) == ours
        record.changes[key] = [users if still_ours else config.get(key), value]
    if isinstance(config.get("model"), str):
        record.changes["model"] = [config.get("model"), None]

    users_limit = record.changes.get(LIMIT, [config.get(LIMIT)])[0]
    terminal_limit = users_limit if _is_limit(users_limit) else STOCK_LIMIT
    settings = {"url": url, "key": main.key, "terminal_limit": terminal_limit}
    plan = Plan(home, config, config.edited(edits), settings, record)
    if "model.provider" in edits and main.provider not in ("", "auto"):
        plan.notes.append(
            f"The provider {main.provider} becomes custom, which speaks Chat Completions with model.api_key."
        )
    if not (wanted.get("model.default") or config.get("model.default") or config.get("model.model")):
        plan.notes.append("The config names no model. Set model.default.")
    if engines.is_another_vendors(config):
        plan.notes.append(f"{engines.cost_of_another(config)}. To use ours, remove it and run this again.")
    elif rival := engines.rival_plugin(home, config):
        plan.notes.append(
            f"The plugin {rival} offers a context engine, which shuts out ours until it is disabled."
        )
    plan.notes += [f"{obstacle}." for obstacle in others.obstacles + relayed.obstacles] + relayed.notes
    plan.earlier_chats = _earlier_chats(home, config, caller, relayed.chats)
    plan.notes += plan.earlier_chats.notes
    if key_variable and not home.variables.get(key_variable):
        plan.notes.append(f"{key_variable} is not set. Put it in {home.folder / '.env'}.")
    return plan


def _earlier_chats(home: Home, config: Config, caller: Caller | None, targets: dict[str, str]) -> chats.Chats:
    routes = caller.routes if caller else {}
    open_to_chat = [to for to, route in routes.items() if Capability.CHAT in route.capabilities]
    upstreams = {name: to for name, to in targets.items() if to in open_to_chat}
    return chats.find(home, config, caller.name, upstreams) if caller and upstreams else chats.Chats()


def _caller_with(home: Home, policy: Policy | None, key: str) -> Caller | None:
    """If the key's variable is not set yet, the policy has a stand-in for the same variable."""
    if not (policy and policy.callers):
        return None
    stand_in = stand_in_for(key.removeprefix("${").removesuffix("}"))
    return policy.caller_with(home.expand(key)) or policy.caller_with(stand_in)


def _own_server(
    config: Config, url: str, server: str, policy: Policy, caller: Caller | None, *, is_new: bool
) -> dict[str, str]:
    """/v1 leads to the policy's default upstream, which may be another profile's model server."""
    usable = list(caller.routes if caller else policy.upstreams)
    names = [each.name for each in model_upstreams_at(policy, server) if each.name in usable]
    is_served = policy.default_upstream in (names if is_new else usable)
    if not names or is_served or str(config.get("model.default")) in policy.aliases:
        return {}
    return {"model.base_url": f"{url}/to/{names[0]}/v1"}


def _others_rerouted(home: Home, config: Config, rerouting: Rerouting) -> Rerouting:
    url, settings = rerouting.url, home.plugin_settings
    if (override := providers.override_of(home)) and not override.goes_through(url):
        mend = "Remove it from the shell and from Hermes's .env"
        rerouting.obstacles.append(
            f"{override.setting} sends every call straight to {override.label}. {mend}"
        )
    earlier_url = str(settings.get("url") or url)
    for target in providers.other_targets(home, config):
        if target.goes_through(earlier_url):  # Toolweir's address, or Hermes's key there, may have changed.
            if not target.goes_through(url):
                path = urlsplit(target.url).path.removeprefix(urlsplit(earlier_url).path)
                rerouting.edits[f"{target.path}.base_url"] = url + path
            if target.key and target.key == settings.get("key"):
                rerouting.edits[f"{target.path}.api_key"] = rerouting.main.key or None
        elif not target.goes_through(url):
            rerouting.add(target)
    return rerouting


def undoing(home: Home, config: Config) -> Plan:
    record = Record.of(home)
    plan = Plan(home, config, config.text, None, record)
    backup = home.folder / record.backup if record.backup else None
    if backup and backup.is_file() and record.written == _hash(config.text):
        plan.text = Config(backup).text
        return plan

    edits: dict[str, Any] = {}
    for key, (users, ours) in record.changes.items():
        if config.get(key) == ours:
            edits[key] = users
        elif key not in (ENABLED, DISABLED, "model") and config.get(key) != users:
            plan.notes.append(f"{key} was changed after setup, so it stays as it is.")
    if "model" in record.changes:  # it was only a name
        edits.pop("model.default", None)
        if set(config.get("model") or ()) <= {"default", *(key.removeprefix("model.") for key in edits)}:
            edits = {key: value for key, value in edits.items() if not key.startswith("model.")}
            edits["model"] = config.get("model.default")
    if PLUGIN in config.enabled_plugins and ENABLED not in edits:
        edits[ENABLED] = [name for name in config.enabled_plugins if name != PLUGIN]
    if config.get(LIMIT) == RAISED_LIMIT:
        edits.setdefault(LIMIT, None)
    if config.engine == PLUGIN:  # The user may have selected it, but it goes with the plugin.
        edits.setdefault(ENGINE, None)
    if home.plugin.exists() and not record.changes:
        plan.notes.append("No record of setup is left. Check model.base_url yourself.")
    plan.text = config.edited(edits)
    return plan


def _model_settings(
    config: Config, main: providers.Target, url: str, key_variable: str | None
) -> dict[str, Any]:
    wanted: dict[str, Any] = {}
    if isinstance(name := config.get("model"), str) and name:
        wanted["model.default"] = name
    if not (main.goes_through(url) and main.provider):  # /to/NAME/v1 is a choice to keep
        wanted |= {"model.provider": "custom", "model.base_url": f"{url}/v1"}
        wanted |= {"model.api_key": main.key} if main.key else {}
    return wanted | ({"model.api_key": f"${{{key_variable}}}"} if key_variable else {})


def _plugin_settings(config: Config) -> dict[str, Any]:
    enabled, disabled = config.enabled_plugins, config.disabled_plugins
    wanted = {
        LIMIT: RAISED_LIMIT,
        ENABLED: enabled if PLUGIN in enabled else [PLUGIN, *enabled],
    }
    if not engines.is_another_vendors(config):
        wanted[ENGINE] = PLUGIN
    return wanted | ({DISABLED: [name for name in disabled if name != PLUGIN]} if PLUGIN in disabled else {})


def _is_limit(value: object) -> bool:
    return type(value) is int and 0 < value < _HIGHEST_LIMIT


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
