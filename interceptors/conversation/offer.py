"""The tools that Toolweir adds to a conversation. Tools come first in a prompt, so they must never change.

An offer is the JSON of those tools. Each turn keeps it, so that neither new settings nor an upgrade affect a
conversation that has begun.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from interceptors.conversation.lazy_tools import LOAD, LazyTools
from interceptors.dialects.base import ToolDefinition
from interceptors.dialects.request import ModelRequest
from interceptors.outputs.tally import PrefixBreak, Tally
from interceptors.policy.model import Policy
from interceptors.policy.patterns import Patterns
from interceptors.retrieval.definitions import DEFINITIONS
from interceptors.wire import exact_json
from interceptors.wire.tool_names import READ, SEARCH, ToolNames, is_retrieval_tool

OUR_TOOLS_BYTES = len(exact_json.dump([definition.fields for definition in DEFINITIONS]))
NO_OFFER = b"[]"
# For where a client has another tool under one of our names.
_OWN_PREFIX = "toolweir_"


@dataclass(frozen=True, slots=True)
class OfferedTools:
    retrieval: ToolNames | None
    """How a digest says to read more. None where the model would have no way to."""
    hidden: frozenset[str] = frozenset()
    """The tools whose calls we answer ourselves."""
    lazy: LazyTools | None = None
    are_declared: bool = False
    """The client has our tools from a plugin or a relay."""


def new_offer(request: ModelRequest, policy: Policy, caller: str) -> bytes:
    declared = _declared(request)
    needed = 0 if declared else len(DEFINITIONS)
    if not (policy.outputs.mode.digests and request.allows_hidden_rounds and _has_room(request, needed)):
        return NO_OFFER
    tools = [definition.fields for definition in DEFINITIONS]
    if (keep := policy.lazy_keep_of(caller)) is not None and _has_room(request, needed + 1):
        tools.append(LOAD.fields | {"keep": keep.texts})
    return exact_json.dump({"tools": tools})


def add_tools(request: ModelRequest, offer: bytes | None, tally: Tally) -> OfferedTools:
    names, declared = request.tool_names or (), _declared(request)
    if not names or offer is None:  # A request for a summary, say. Its digests should be the usual ones.
        return OfferedTools(ToolNames() if request.allows_hidden_rounds else None)
    stored = exact_json.peek(offer)
    # A bare list is an offer of the first release, which added its tools whatever the client's were like.
    adapts = isinstance(stored, dict)
    offered = {fields["name"]: fields for fields in (stored["tools"] if adapts else stored)}
    needed = len(offered) - (len(DEFINITIONS) if declared else 0)
    if not request.allows_hidden_rounds or (adapts and not _has_room(request, needed)):
        # A call that we can't answer, or a request that is refused, is worse than a slow turn.
        if needed > 0:
            tally.note_break(PrefixBreak.TOOLS_WITHDRAWN)
        return OfferedTools(declared, are_declared=bool(declared))

    loader, lazy = offered.pop(LOAD.name, None), None
    retrieval = declared or ToolNames(_free(READ, names), _free(SEARCH, names))
    called = {READ: retrieval.read, SEARCH: retrieval.search}
    tools = [replace(ToolDefinition(**fields), name=called[name]) for name, fields in offered.items()]
    tools = [tool for tool in tools if tool.name not in names]
    if loader and LOAD.name not in names:
        outlined = LazyTools(request, Patterns(loader.pop("keep")), spares_special_tools=adapts)
        if outlined.outlines:
            lazy = outlined
            request.replace_tools(lazy.outlines)
            tally.prompt.schemas -= lazy.saved_bytes
            tools.append(ToolDefinition(**loader))
    if adapts and _are_all_strict(request):
        tools = [*map(_made_strict, tools)]
    if tools:
        request.add_tools(tools)
        tally.prompt.schemas += len(exact_json.dump([tool.fields for tool in tools]))
    # A relay's digest gives the bare names, as it can't know the prefix that the client adds.
    hidden = frozenset([*((READ, SEARCH) if declared else ()), *(tool.name for tool in tools)])
    return OfferedTools(
        retrieval if declared or offered else None, hidden.difference(names), lazy, bool(declared)
    )


def _has_room(request: ModelRequest, count: int) -> bool:
    """A list that is past the limit already shows that its server has no such limit."""
    listed, most = len(request.tool_names or ()), request.most_tools
    return most is None or not listed <= most < listed + count


def _are_all_strict(request: ModelRequest) -> bool:
    """Cerebras and DeepSeek take no plain tool beside strict ones."""
    tools = () if request.mixes_strict_tools else request.tools
    return bool(tools) and all(tool.strict for tool in tools)


def _made_strict(tool: ToolDefinition) -> ToolDefinition:
    """Every parameter becomes required. Not all servers take null, so the model is told what to give."""
    properties = dict(tool.parameters["properties"])
    for name in properties.keys() - tool.parameters["required"]:
        unused = "[]" if properties[name]["type"] == "array" else "0"
        said = f"{properties[name].get('description', '')} Give {unused} if it is not needed."
        properties[name] = properties[name] | {"description": said.lstrip()}
    closed = {"properties": properties, "required": [*properties], "additionalProperties": False}
    return replace(tool, parameters={**tool.parameters, **closed}, strict=True)


def _declared(request: ModelRequest) -> ToolNames | None:
    """Our tools, where the client has them from a plugin or a relay. A name alone is not enough to tell."""
    names = request.tool_names or ()
    if not any(map(is_retrieval_tool, names)):
        return None
    tools = {tool.name: tool for tool in request.tools if is_retrieval_tool(tool.name)}
    for name in (name for name in tools if name.endswith(READ)):
        read, search = tools[name], tools.get(name.removesuffix(READ) + SEARCH)
        if search and _could_take(search, "pattern") and _could_take(read, "start_line"):
            return ToolNames(name, search.name)
        if _could_take(read, "start_line") and read.parameters.get("properties"):
            return ToolNames(name, _free(SEARCH, names))
    return None


def _could_take(tool: ToolDefinition, parameter: str) -> bool:
    known = exact_json.as_object(tool.parameters.get("properties"))
    return not known or known.keys() >= {"id", parameter}


def _free(name: str, taken: Collection[str]) -> str:
    return _OWN_PREFIX + name if name in taken else name
