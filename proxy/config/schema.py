"""The keys of the policy file. The docstrings become the descriptions in its JSON Schema."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, WithJsonSchema

from interceptors.policy.ageing import AgeingSettings
from interceptors.policy.model import Capability, OtherHosts
from interceptors.policy.outputs import MIN_BUDGET, Mode
from interceptors.policy.upstreams import QUEUE, Kind, Lane, Program, Upstream
from proxy.core import units
from storage.backends import location


def _matching(pattern: str, mend: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(mend)
        return text

    return AfterValidator(check)


def _quantity(parse: Callable[[str], float], expected: str) -> BeforeValidator:
    def check(text: object) -> float:
        try:
            return parse(str(text))
        except ValueError:
            raise ValueError(f"expected {expected}") from None

    return BeforeValidator(check)


def _share(text: str) -> float:
    if not 0 < (share := float(text)) < 1:
        raise ValueError
    return share


def _url(text: str) -> str:
    Upstream.parse("", text)
    return text


def _as_browsers_send_it(origin: str) -> str:
    return re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", origin.lower().rstrip("/"))


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
Name = Annotated[str, _matching(r"[A-Za-z0-9][\w.-]{0,63}", "a name has up to 64 letters, digits, _ . and -")]
Text = Annotated[str, Field(min_length=1, max_length=500)]
FieldName = Annotated[
    str,
    _matching(
        r"(?!(?:model|models|messages|input|system|instructions|tools|stream|n)$).+",
        "an alias can't set the model, the conversation, its tools, n or stream",
    ),
]
Secret = Annotated[
    str,
    AfterValidator(str.strip),
    _matching(r"[!-~]{1,16384}", "a key is ASCII letters, digits and punctuation, with no spaces"),
]
Argument = Annotated[str, _matching(r"[^\0]*", "it can't hold a NUL character")]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable's name has letters, digits and _")]
Count = Annotated[int, Field(ge=1, lt=2**62)]
Share = Annotated[float, _quantity(_share, "a share of the window between 0 and 1, such as 0.8")]
Threshold = Annotated[int, Field(ge=0)]
Budget = Annotated[int, Field(ge=MIN_BUDGET)]
Duration = Annotated[float, _quantity(units.parse_duration, "a duration such as 90s or 30d"), _NUMBER_OR_TEXT]
Size = Annotated[int, _quantity(units.parse_size, "a size such as 500MB or 2GiB"), _NUMBER_OR_TEXT]
Host = Annotated[
    str, _matching(r"[\w.*:-]+", "expected a host name such as lab.example.org, with no http://")
]
Origin = Annotated[
    str,
    _matching(
        r"(?i)[a-z][a-z+.-]*://[\w.:\[\]-]+/?", "expected one exact origin, such as http://localhost:4000"
    ),
    AfterValidator(_as_browsers_send_it),
]


class PolicySection(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


class UpstreamEntry(PolicySection):
    kind: Kind
    url: Annotated[str, AfterValidator(_url)] | None = None
    """A model's or an agent's base URL, with or without /v1, or an MCP server's endpoint."""
    command: list[Argument] | None = None
    """In place of url: an MCP server that speaks stdio, as its program and arguments. No shell reads them."""
    env: dict[Variable, Argument] = {}
    """Variables for that command, besides the few basic ones that it inherits."""
    max_sessions: Count = Program(()).max_sessions
    """The most processes of that command. Each session has one."""
    idle_timeout: Duration = Program(()).idle_seconds
    """How long a session of that command may go without an open request or stream. 0 is forever."""
    api_key: Secret | None = None
    """The key that Toolweir sends it, best as ${VARIABLE}."""
    lane: Lane = Lane.RUNTIME
    """Only callers with this lane may call it."""
    stall_timeout: Duration | None = None
    """The longest wait for real output; keepalives don't count. 0 is forever. By default, --idle-timeout."""
    remote: bool | None = None
    """Whether calls to it leave this machine. By default, true unless its URL is a loopback one."""
    context: Count | None = None
    """The window of its models, in tokens. By default, --context, or else what the server says."""
    warm: bool | None = None
    """Whether it gets warm-ups. By default, only if it is recognised as local inference."""
    slots: Count | None = None
    """How many calls it gets at once. Others wait, and callers take turns. By default, any number."""
    queue: Count = QUEUE
    """How many calls may wait for a slot."""
    fallback: str | None = None
    """The upstream that takes a call when this one can't be connected to, if the caller has that route."""


class AliasEntry(PolicySection):
    upstream: str
    model: Text | None = None
    """The upstream's name for it. By default, the alias."""
    context: Count | None = None
    """Its window, in tokens."""
    promote_to: str | None = None
    """The alias with the next larger window, to which a conversation moves when this one is 95% full."""
    reasoning: str | None = None
    """The alias that ;;reason switches to."""
    fields: dict[FieldName, JsonValue] = {}
    """Set in each request, over the client's own, such as {reasoning_effort: high}."""


class LimitsEntry(PolicySection):
    concurrent_calls: Count | None = None
    calls_per_minute: Count | None = None
    tokens_per_day: Count | None = None


class RouteEntry(PolicySection):
    capabilities: list[Capability]
    """infer for a model; chat and dispatch for an agent; tools, resources and prompts for an MCP server."""
    models: list[Text] | None = None
    """The model names that the caller may send, with * and ? as wildcards. By default, any."""
    tools: list[Text] | None = None
    """The MCP tools that the caller may call, with the same wildcards. By default, any."""
    deny_tools: list[Text] = []
    """MCP tools that are hidden, whatever `tools` says."""
    read_only: bool = False
    """Hides every MCP tool that its server does not mark with readOnlyHint."""
    methods: list[Text] = []
    """Further MCP methods that the caller may use, such as tasks/*."""
    websockets: list[Text] | None = None
    """Paths at which it may open a WebSocket. By default /agent, if it has all of an MCP server's tools."""
    api_key: Secret | None = None
    """Sent on this route instead of the upstream's."""
    mask_secrets: bool = True
    """For a remote agent: also mask what only looks like a secret. The policy's keys are always masked."""
    limits: LimitsEntry = Field(default_factory=LimitsEntry)


class LazyToolsEntry(PolicySection):
    enabled: bool = False
    """Show the model an outline of each tool, and let it load the rest when it needs to."""
    keep: list[Text] = []
    """The tools that stay whole, with * and ? as wildcards."""


class CallerEntry(PolicySection):
    key: Secret
    """What this caller sends as its API key, best as ${VARIABLE}."""
    admin: bool = False
    """Opens /admin and every artifact. It grants no route."""
    metrics: bool = False
    """Opens the figures by caller, upstream, model and tool at /metrics. Others get only totals."""
    lanes: list[Lane] = [Lane.RUNTIME]
    allow_self: bool = False
    """Whether it may call the upstream that has its own name."""
    max_hops: Count | None = None
    """The deepest hop of a Herald task that it may send."""
    lazy_tools: LazyToolsEntry | None = None
    """In place of the policy's own."""
    routes: dict[str, RouteEntry] = {}
    """By upstream. No entry, no call."""


class ToolOutputsEntry(PolicySection):
    threshold: Threshold | None = None
    budget: Budget | None = None
    data_budget: Budget | None = None
    trim_from: Threshold | None = None
    protected: bool | None = None
    """True: never shortened. False: shortened even if it is working material."""


class OutputsEntry(PolicySection):
    mode: Mode | None = None
    threshold: Threshold | None = None
    """Results with more characters are shortened."""
    budget: Budget | None = None
    """The most characters in a log's digest."""
    data_budget: Budget | None = None
    """The most characters shown of data, a page or a diff. By default, four times the budget."""
    trim_from: Threshold | None = None
    """Results from this size up to the threshold lose known noise and repeated prefixes, and nothing else."""
    repeats: bool | None = None
    """Whether a passage that the prompt already shows becomes a pointer. By default, true."""
    tools: dict[Text, ToolOutputsEntry] = {}
    """By tool name, with wildcards. The first that matches applies."""


class AgeingEntry(PolicySection):
    enabled: bool = True
    """Turn old results into stubs when the window fills."""
    at: Share = AgeingSettings().at
    """The share of the window at which a batch is made."""
    down_to: Share = AgeingSettings().down_to
    """The share that a batch aims to leave in use."""


class CaptureEntry(PolicySection):
    other_hosts: OtherHosts = OtherHosts.REFUSE
    """What --capture-port does with a host that is no upstream: refuse it, or tunnel to it unopened."""


class StorageEntry(PolicySection):
    artifacts: Annotated[str, AfterValidator(location.artifacts_url)] | None = None
    """s3://BUCKET/PREFIX, in place of the data folder. The standard AWS_ variables apply."""
    ledger: Annotated[str, AfterValidator(location.ledger_url)] | None = None
    """postgresql://USER:PASSWORD@HOST/DATABASE, in place of the data folder."""
    retention: Duration | None = None
    """Prune artifacts and call records unused for this long."""
    max_bytes: Size | None = None
    """Keep the artifacts under this size on disk."""
    record_tasks: bool = False
    """Keep the text of each task sent to an agent in the ledger."""


class PolicyFile(PolicySection):
    """A Toolweir policy."""

    version: Annotated[Literal["1"], WithJsonSchema({"const": 1})]
    default_upstream: str | None = None
    """Takes the calls whose model is no alias. By default, the only model upstream, if there is just one."""
    upstreams: dict[Name, UpstreamEntry] = {}
    models: dict[Text, AliasEntry] = {}
    """Aliases: the model names that callers send."""
    callers: dict[Name, CallerEntry] = {}
    """Without this, there is one trusted user, on loopback."""
    hosts: list[Host] = []
    """Names besides localhost by which Toolweir is called. * is a wildcard."""
    origins: list[Origin] = []
    """Web pages that may call Toolweir."""
    outputs: OutputsEntry = Field(default_factory=OutputsEntry)
    ageing: AgeingEntry = Field(default_factory=AgeingEntry)
    lazy_tools: LazyToolsEntry = Field(default_factory=LazyToolsEntry)
    capture: CaptureEntry = Field(default_factory=CaptureEntry)
    storage: StorageEntry = Field(default_factory=StorageEntry)


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **PolicyFile.model_json_schema()}
