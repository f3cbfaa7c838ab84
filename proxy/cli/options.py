"""Options that several commands share."""

import functools
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
import platformdirs
from click.core import ParameterSource

from interceptors.policy.outputs import MIN_BUDGET, Mode, OutputSettings
from interceptors.policy.upstreams import Upstream
from proxy.config.settings import DEFAULT_PORT
from proxy.core import units
from storage.backends import location

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class Parsed(click.ParamType[Any]):
    """A type for a function that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


SIZE = Parsed("size", units.parse_size)
DURATION = Parsed("duration", units.parse_duration)
MOMENT = Parsed("when", lambda text: units.parse_moment(text, time.time()))
# Unchecked, since whatever opens it can say more exactly what is wrong.
PATH = click.Path(path_type=Path, readable=False)


def setting(flag: str, *name: str, **attributes: Any) -> Decorator:
    """An option that also reads its TOOLWEIR_ variable."""
    variable = "TOOLWEIR_" + flag.removeprefix("--").replace("-", "_").upper()
    defaults: dict[str, Any] = {"envvar": variable, "show_default": True}
    return click.option(flag, *name, **defaults | attributes)


def number(flag: str, least: int, most: int | None = None, **attributes: Any) -> Decorator:
    kind = click.IntRange(least, most)
    kind.name = "whole number"
    return setting(flag, type=kind, metavar="N", **attributes)


def _folder(*names: str, **attributes: Any) -> Decorator:
    absolute = Parsed("dir", lambda text: Path(text).expanduser().absolute())
    return setting(*names, type=absolute, **attributes)


def together(*options: Decorator) -> Decorator:
    """One decorator for several options. --help lists them in this order."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def policy(meaning: str, *, required: bool = False) -> Decorator:
    return setting("--policy", type=PATH, required=required, metavar="FILE", help=meaning)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
upstream = setting(
    "--upstream",
    type=Parsed("url", lambda url: Upstream.parse("default", url)),
    help="The model server: what you had in OPENAI_BASE_URL, with or without /v1.",
)
data = _folder(
    "--data",
    default=lambda: platformdirs.user_data_path("toolweir"),
    show_default="your user data folder",
    help="Where artifacts and the ledger live.",
)
_LEDGER, _BUCKET = Parsed("url", location.ledger_url), Parsed("url", location.artifacts_url)
servers = together(
    setting("--ledger", type=_LEDGER, help="postgresql://..., in place of the data folder's."),
    setting("--artifacts", type=_BUCKET, help="s3://BUCKET/PREFIX, likewise."),
)
retention = together(
    setting("--retention", type=DURATION, help="Prune artifacts unused for this long, such as 30d."),
    setting("--max-bytes", type=SIZE, help="Keep the artifacts under this size on disk, such as 2GiB."),
)
hermes_home = _folder(
    "--hermes-home",
    "--home",
    "home",
    envvar="HERMES_HOME",
    default="~/.hermes",
    show_default="HERMES_HOME, or ~/.hermes",
    help="The folder with Hermes's config.yaml.",
)
PROXY_URL = Parsed("url", lambda url: str(Upstream.parse("", url)).removesuffix("/v1"))
proxy_address = together(
    setting(
        "--url",
        type=PROXY_URL,
        help="Where Toolweir listens. By default, the address that setup last used, or port 8790 here.",
    ),
    number("--port", 1, 65535, help="The same, for this machine."),
)


def address_from(url: str | None, port: int | None, remembered: str | None) -> str:
    """The proxy's URL, from the values of the `proxy_address` options."""
    return url or (None if port else remembered) or f"http://127.0.0.1:{port or DEFAULT_PORT}"


_DEFAULTS = OutputSettings()
OUTPUT_SIZES = {
    "threshold": (0, "Results with more characters are shortened."),
    "budget": (MIN_BUDGET, "The most characters in a log's digest."),
    "data_budget": (
        MIN_BUDGET,
        "The most characters shown of data, a page or a diff. By default, four times the budget.",
    ),
    "trim_from": (0, "Results from this size up to the threshold lose known noise and repeated prefixes."),
}
"""The least value and the help text of each size in OutputSettings."""
outputs = together(
    setting(
        "--mode",
        type=click.Choice([mode.value for mode in Mode]),
        default=_DEFAULTS.mode.value,
        help="Measure only; also store; also digest; digest by format.",
    ),
    *(
        number(f"--{name.replace('_', '-')}", least, default=getattr(_DEFAULTS, name), help=meaning)
        for name, (least, meaning) in OUTPUT_SIZES.items()
    ),
)
ageing = setting(
    "--ageing",
    type=click.BOOL,
    metavar="on|off",
    default="on",
    help="Shorten old results when the window fills.",
)
# The options that a policy file can set too, each with its field in the settings.
_IN_A_POLICY = {"retention": "seconds", "ageing": "enabled"} | {
    n: n for n in ("mode", *OUTPUT_SIZES, "max_bytes")
}


def fields_given(context: click.Context) -> frozenset[str]:
    """Those for which the user gave one of this command's options, which then beats a policy file."""
    own = (name for name in _IN_A_POLICY if name in context.params)
    return frozenset(
        _IN_A_POLICY[name] for name in own if context.get_parameter_source(name) != ParameterSource.DEFAULT
    )


def outputs_from(given: Mapping[str, Any]) -> OutputSettings:
    """The settings, from the values of the `outputs` options."""
    return OutputSettings(Mode(given["mode"]), **{name: given[name] for name in OUTPUT_SIZES})
