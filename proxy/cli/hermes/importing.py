"""One policy for several Hermes profiles: each is a caller, and each server that they use an upstream."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from interceptors.policy.model import Capability
from interceptors.policy.upstreams import Kind, Upstream
from interceptors.wire.exact_json import as_object
from proxy.cli.hermes import plans, providers
from proxy.cli.hermes.config import Config, ConfigError
from proxy.cli.hermes.home import Home
from proxy.cli.hermes.providers import Target
from proxy.cli.hermes.services import Service, is_on, services_of
from proxy.config.starter import MODEL_UPSTREAM, PROXY, Secret, Starter, name_for

_API_PORT = 8642


@dataclass(slots=True)
class _Profile:
    home: Home
    config: Config
    services: list[Service]
    server: Target | None
    """Its API server."""
    name: str

    @classmethod
    def read(cls, path: Path) -> "_Profile":
        path = path / "config.yaml" if path.is_dir() else path
        home, config = Home(path.parent), Config(path)
        if not config.exists:
            raise ConfigError(f"there is no {path}")
        if path == home.config and home.record.exists():  # Only setup's record still has the servers' URLs.
            config = Config(path, plans.undoing(home, config).text)
        name = home.expand(config.get("hermes_herald.origin_name"))
        name = name or (home.folder.name if home.folder.parent.name == "profiles" else "")
        return cls(home, config, list(services_of(home, config)), _api_server(home, config), name)

    def listens_at(self, url: str) -> bool:
        return bool(self.server and Target("", "", url).goes_through(self.server.url) and not _path(url))

    def is_called(self, service: Service) -> bool:
        """By another address than its own, such as a tailnet's."""
        is_same_port = not self.server or service.target.label.endswith(f":{urlsplit(self.server.url).port}")
        return name_for(service.name) == self.name and is_same_port

    def secret(self, written: str) -> Secret | None:
        return (
            None if written in ("", "none") else Secret(written, self.home.expand(written), self.home.folder)
        )


def policy_for(paths: Sequence[Path], url: str | None, caller: str | None, file: str) -> Starter:
    """`url` replaces every profile's model server, and `caller` names the first. Raises ConfigError."""
    read = [_Profile.read(path.absolute()) for path in paths]
    profiles = list({profile.config.path.resolve(): profile for profile in read}.values())
    profiles[0].name = caller or profiles[0].name
    starter = Starter()
    for profile in profiles:
        allow_self = is_on(profile.config.get("hermes_herald.allow_self"))
        profile.name = starter.add_caller(profile.name or _name_of(profile, profiles), allow_self=allow_self)
    for profile in profiles:
        _add_models(starter, profile, url)
        for service in profile.services:
            _add_service(starter, profile, service, profiles)
    for profile in profiles:
        if profile.server and profile.name not in starter.upstreams:
            key = profile.secret(profile.server.key)
            starter.add_upstream(profile.name, Kind.AGENT, profile.server.url, key, is_caller=True)
    if not starter.upstreams:
        raise ConfigError("no model server, Herald profile or MCP server is named there; add --upstream URL")
    for profile in profiles:
        variable, folder = starter.callers[profile.name].variable, profile.home.folder
        flags = ["--hermes-home", str(folder), "--policy", file, "--key-env", variable]
        starter.last_steps += [
            f"Then put {variable} in {folder / '.env'} too, and run:",
            f"  toolweir setup hermes {shlex.join(flags)}",
        ]
    return starter


def _name_of(profile: _Profile, profiles: list[_Profile]) -> str:
    """For a profile that does not name itself: what Herald calls it, or else its folder."""
    called = (each for other in profiles for each in other.services if each.kind is Kind.AGENT)
    folder = profile.home.folder.name
    plain = "default" if len(profiles) == 1 or folder == ".hermes" else folder
    return next((each.name for each in called if profile.listens_at(each.target.url)), plain)


def _add_models(starter: Starter, profile: _Profile, url: str | None) -> None:
    home, config = profile.home, profile.config
    main = providers.main_target(home, config)
    if url:
        main = Target(main.setting, "", url, main.key)
    if not main.url or main.goes_through(PROXY):
        starter.steps.append(f"{config.path} has no URL of a model server. Add that upstream, and a route.")
    for target in (main, *providers.other_targets(home, config)):
        if target.url and not target.goes_through(PROXY):
            server = _parsed(profile, target, Kind.MODEL)
            host = urlsplit(server.origin).hostname or ""
            name = MODEL_UPSTREAM if server.is_nearby else host.split(".")[-2]
            name = host if name.isdigit() else name
            key, granted = profile.secret(target.key), [Capability.INFER]
            is_secret = _holds_token(target.url)
            starter.add_route(
                profile.name, name, Kind.MODEL, target.url, key, granted, is_url_secret=is_secret
            )


def _add_service(starter: Starter, profile: _Profile, service: Service, profiles: list[_Profile]) -> None:
    target, name, called = service.target, service.name, None
    if obstacle := service.obstacle or service.key_obstacle:
        starter.steps.append(f"{target.setting} of {profile.name} is left out: {obstacle}.")
        return
    if target.goes_through(PROXY):
        raise _fault(
            profile, target, "it already leads to Toolweir; import a config with the server's own URL"
        )
    _parsed(profile, target, service.kind)
    if service.kind is Kind.AGENT:
        ranked = [each for each in profiles if each.is_called(service)]
        ranked += [each for each in profiles if each.listens_at(target.url)]
        called = max(ranked, key=lambda each: each.listens_at(target.url), default=None)
    if not service.capabilities:
        starter.steps.append(f"{target.setting} of {profile.name} has no capabilities, so it gets no route.")
    starter.add_route(
        profile.name,
        called.name if called else name,
        service.kind,
        target.url,
        profile.secret(target.key),
        service.capabilities,
        is_caller=bool(called),
        is_url_secret=_holds_secret(profile, service),
    )


def _holds_secret(profile: _Profile, service: Service) -> bool:
    written = str(profile.config.get(service.url_setting)).partition("?")[0]
    return "${" in written or _holds_token(service.target.url)


def _holds_token(url: str) -> bool:
    """Some hosted servers take their key in the path."""
    return bool(re.search(r"[\w=-]{20,}", _path(url)))


def _parsed(profile: _Profile, target: Target, kind: Kind) -> Upstream:
    if unset := re.search(r"\$\{(\w+)\}", target.url.partition("?")[0]):
        raise _fault(profile, target, f"its URL needs {unset[1]}, which is in neither .env nor this shell")
    try:
        return Upstream.parse("", target.url, kind)
    except ValueError as error:
        raise _fault(profile, target, str(error)) from None


def _fault(profile: _Profile, target: Target, reason: str) -> ConfigError:
    return ConfigError(f"{profile.config.path}: {target.setting}: {reason}")


def _path(url: str) -> str:
    return re.sub(r"^\w+://[^/?]*|/*(\?.*)?$", "", url)


def _api_server(home: Home, config: Config) -> Target | None:
    places = [as_object(config.get(f"{top}platforms.api_server")) for top in ("gateway.", "")]
    extra, variables = as_object(places[0].get("extra")) | as_object(places[1].get("extra")), home.variables
    has_key = bool(variables.get("API_SERVER_KEY"))
    switches = [variables.get("API_SERVER_ENABLED"), *(place.get("enabled") for place in places)]
    if not (has_key or any(map(is_on, switches))):
        return None
    host = variables.get("API_SERVER_HOST") or home.expand(extra.get("host"))
    port = variables.get("API_SERVER_PORT") or home.expand(extra.get("port")) or str(_API_PORT)
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise ConfigError(f"{config.path}: the API server's port is not a number from 1 to 65535")
    host = "127.0.0.1" if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    key = "${API_SERVER_KEY}" if has_key else str(extra.get("key") or "")
    return Target("platforms.api_server", "", f"http://{host}:{port}", key)
