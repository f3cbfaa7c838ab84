"""Checks of a Hermes home: the plugin, its engine, and every way to a server that misses the proxy."""

import contextlib
from collections.abc import Iterator
from urllib.parse import urlsplit

from interceptors.policy.model import Policy
from interceptors.policy.upstreams import split_target
from proxy.cli.doctor.checks import Check, failed, passed, skipped
from proxy.cli.hermes import engines, providers
from proxy.cli.hermes.config import ENGINE, Config, ConfigError
from proxy.cli.hermes.home import PLUGIN, Home
from proxy.cli.hermes.plans import LIMIT, RAISED_LIMIT, STOCK_LIMIT
from proxy.cli.hermes.services import WHILE_PLUGIN_RUNS, Service, services_of

_SET_UP = "run toolweir setup hermes"


def key_of(home: Home, url: str) -> str:
    """The key that Hermes sends there. One that it sends elsewhere is not ours to use."""
    with contextlib.suppress(ConfigError):
        main = providers.main_target(home, Config(home.config))
        return home.expand(main.key) if main.goes_through(url) else ""
    return ""


def check_hermes(home: Home, url: str, policy: Policy | None, *, proxy_ages: bool) -> Iterator[Check]:
    try:
        config = Config(home.config)
    except ConfigError as error:
        yield failed("hermes", str(error), "correct the file, or put a backup in its place")
        return
    if not config.exists:
        yield skipped("hermes", f"there is no {home.config}, so no plugin or provider is checked")
        return
    main, override = providers.main_target(home, config), providers.override_of(home)
    if override and not override.goes_through(url):
        mend = "remove it from the shell and from Hermes's .env"
        yield failed("provider", f"CUSTOM_BASE_URL bypasses Toolweir for {override.label}", mend)
    elif main.goes_through(url):
        yield passed("provider", "Hermes's model calls go through Toolweir")
    else:
        yield failed("provider", f"model bypasses Toolweir for {main.label}", _SET_UP)
    yield (plugin := _check_plugin(home, config, url, main.key))
    yield _check_engine(home, config, has_plugin=plugin.grade == "PASS", proxy_ages=proxy_ages)

    targets = [*providers.other_targets(home, config), *(each.target for each in services_of(home, config))]
    bypasses = [each for each in targets if not each.goes_through(url)]
    for target in bypasses:
        if not target.is_automatic:
            mend = f"remove it, or add that server to the policy and {_SET_UP} --policy FILE"
            yield failed("bypass", f"{target.setting} bypasses Toolweir for {target.label}", mend)
    if automatic := next((target for target in bypasses if target.is_automatic), None):
        yield failed("bypass", f"auxiliary tasks on auto bypass Toolweir for {automatic.label}", _SET_UP)
    if not bypasses:
        yield passed("bypass", "no other model, Herald target or MCP server's URL goes around Toolweir")
    for service in services_of(home, config):
        if policy and service.target.goes_through(url):
            yield from _check_route(home, service, url, policy)


def _check_route(home: Home, service: Service, url: str, policy: Policy) -> Iterator[Check]:
    """A URL that leads to Toolweir is of no use if Toolweir refuses every call to it."""
    setting = service.target.setting
    name, _ = split_target(urlsplit(service.target.url).path.removeprefix(urlsplit(url).path))
    caller = policy.caller_with(home.expand(service.target.key))
    if name and name not in policy.upstreams:
        yield failed("route", f"{setting} leads to {name}, which is not in the policy", "correct one of them")
    elif not caller:
        yield failed("route", f"{setting} has the key of no caller", f"{_SET_UP} --policy FILE")
    elif name and policy.callers and service.capabilities and name not in caller.routes:
        yield failed("route", f"{setting} calls as {caller.name}, which has no route to {name}", "add one")


def _check_plugin(home: Home, config: Config, url: str, key: str) -> Check:
    limit, settings = config.get(LIMIT), home.plugin_settings
    raised = isinstance(limit, int) and limit > STOCK_LIMIT
    cost = f", so with {LIMIT} raised Hermes leaves only a preview of long output" * raised
    if not home.plugin.is_dir():
        return failed("plugin", f"it is not installed{cost}", _SET_UP)
    if PLUGIN not in config.enabled_plugins or PLUGIN in config.disabled_plugins:
        return failed("plugin", f"it is not enabled{cost}", _SET_UP)
    if not home.plugin_is_current:
        return failed("plugin", "it is not this Toolweir's version", _SET_UP)
    if not providers.Target("", "", str(settings.get("url"))).goes_through(url):
        return failed("plugin", f"it does not call {url}", f"{_SET_UP} --url {url}")
    if home.expand(settings.get("key")) != home.expand(key):
        return failed("plugin", "its key is no longer the one in model.api_key", _SET_UP)
    if limit != RAISED_LIMIT:
        return failed("plugin", f"{LIMIT} is not the one that the plugin raises", _SET_UP)
    for service in services_of(home, config):
        is_relayed = service.plugin_setting and service.target.goes_through(url)
        if is_relayed and config.get(service.plugin_setting) != WHILE_PLUGIN_RUNS:
            return failed("plugin", f"{service.target.setting} would add a second digest to its own", _SET_UP)
    return passed("plugin", "installed, enabled and current")


def _check_engine(home: Home, config: Config, *, has_plugin: bool, proxy_ages: bool) -> Check:
    if engines.is_another_vendors(config):
        return skipped("engine", engines.cost_of_another(config))
    if not has_plugin:
        return skipped("engine", "it is part of the plugin, which must be mended first")
    if config.engine != PLUGIN:
        cost = "so Hermes summarises early, and loses artifact ids when it does"
        return failed("engine", f"{ENGINE} is not {PLUGIN}, {cost}", _SET_UP)
    if rival := engines.rival_plugin(home, config):
        finding = f"the plugin {rival} offers its engine first, so Hermes refuses ours"
        return failed("engine", finding, f"run hermes plugins disable {rival}, or select that engine")
    if not proxy_ages:
        return passed("engine", "selected, but the proxy does not age, so Hermes compacts as it would alone")
    return passed("engine", "selected, so Hermes summarises only when the model's window is full")
