"""Options that several commands share."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from interceptors.policy.outputs import MIN_BUDGET, Mode, OutputSettings
from interceptors.policy.upstreams import Upstream
from proxy.config.settings import DEFAULT_PORT
from proxy.core import units
from storage.backends import location

Command = TypeVar("Command", bound=Callable[..., Any])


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


def setting(flag: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that also reads its TOOLWEIR_ variable."""
    variable = "TOOLWEIR_" + flag.removeprefix("--").replace("-", "_").upper()
    attributes.setdefault("show_default", True)
    return click.option(flag, envvar=variable, **attributes)


def upstream(command: Command) -> Command:
    return setting(
        "--upstream",
        type=Parsed("url", lambda url: Upstream.parse("default", url)),
        help="The model server: what you had in OPENAI_BASE_URL, with or without /v1.",
    )(command)


def policy(meaning: str, *, required: bool = False) -> Callable[[Command], Command]:
    return setting("--policy", type=PATH, required=required, metavar="FILE", help=meaning)


def as_json(command: Command) -> Command:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def _absolute(_context: click.Context, _option: click.Parameter, path: Path) -> Path:
    return path.expanduser().absolute()


def _user_data_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("toolweir")


def data(command: Command) -> Command:
    return setting(
        "--data",
        type=PATH,
        callback=_absolute,
        default=_user_data_folder,
        show_default="your user data folder",
        metavar="DIR",
        help="Where artifacts and the ledger live.",
    )(command)


def servers(command: Command) -> Command:
    ledger = setting(
        "--ledger",
        type=Parsed("url", location.ledger_url),
        help="postgresql://..., in place of the data folder's.",
    )
    artifacts = setting(
        "--artifacts", type=Parsed("url", location.artifacts_url), help="s3://BUCKET/PREFIX, likewise."
    )
    return ledger(artifacts(command))


def hermes_home(command: Command) -> Command:
    return click.option(
        "--hermes-home",
        "--home",
        "home",
        envvar="HERMES_HOME",
        type=PATH,
        callback=_absolute,
        default="~/.hermes",
        show_default="HERMES_HOME, or ~/.hermes",
        metavar="DIR",
        help="The folder with Hermes's config.yaml.",
    )(command)


def proxy_address(command: Command) -> Command:
    """Gives `url` and `port`, for `address_from`."""
    url = setting(
        "--url",
        type=Parsed("url", lambda url: str(Upstream.parse("", url)).removesuffix("/v1")),
        help="Where Toolweir listens. By default, the address that setup last used, or port 8790 here.",
    )
    port = setting("--port", type=click.IntRange(1, 65535), metavar="N", help="The same, for this machine.")
    return url(port(command))


def address_from(url: str | None, port: int | None, remembered: str | None) -> str:
    return url or (None if port else remembered) or f"http://127.0.0.1:{port or DEFAULT_PORT}"


OUTPUT_SIZES = ("threshold", "budget", "data_budget", "trim_from")


def outputs(command: Command) -> Command:
    defaults = OutputSettings()
    for option in (
        setting(
            "--trim-from",
            type=click.IntRange(0),
            metavar="N",
            default=defaults.trim_from,
            help="Results from this size up to the threshold lose known noise and repeats.",
        ),
        setting(
            "--data-budget",
            type=click.IntRange(MIN_BUDGET),
            metavar="N",
            help="The most characters shown of data, a page or a diff. By default, four times the budget.",
        ),
        setting(
            "--budget",
            type=click.IntRange(MIN_BUDGET),
            metavar="N",
            default=defaults.budget,
            help="The most characters in a log's digest.",
        ),
        setting(
            "--threshold",
            type=click.IntRange(0),
            metavar="N",
            default=defaults.threshold,
            help="Results with more characters are shortened.",
        ),
        setting(
            "--mode",
            type=click.Choice([mode.value for mode in Mode]),
            default=defaults.mode.value,
            help="Measure only; also store; also digest; digest by format.",
        ),
    ):
        command = option(command)
    return command


def outputs_from(given: Mapping[str, Any]) -> OutputSettings:
    """From the values of the options that `outputs` adds."""
    sizes = {name: given[name] for name in OUTPUT_SIZES}
    return OutputSettings(Mode(given["mode"]), **sizes)


def retention(command: Command) -> Command:
    by_age = setting("--retention", type=DURATION, help="Prune artifacts unused for this long, such as 30d.")
    by_size = setting(
        "--max-bytes", type=SIZE, help="Keep the artifacts under this size on disk, such as 2GiB."
    )
    return by_age(by_size(command))
