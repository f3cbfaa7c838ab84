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
# For where a client has another tool under one of our names.
_OWN_PREFIX = "toolweir_"


@dataclass(frozen=True, slots=True)
class OfferedTools:
    retrieval: ToolNames | None
    """How a digest says to read more. None where the model would have no way to."""
    hidden: frozenset[str] = frozenset()
    """The tools whose calls we answer ourselves."""
    lazy: LazyTools | None = None


def new_offer(request: ModelRequest, policy: Policy, tally: Tally) -> bytes:
    if not (policy.outputs.mode.digests and request.allows_hidden_rounds):
        return b"[]"
    if not _declared(request):
        tally.injected_bytes += OUR_TOOLS_BYTES
    loader = [] if policy.lazy_keep is None else [LOAD.fields | {"keep": policy.lazy_keep.texts}]
    return exact_json.dump([*(definition.fields for definition in DEFINITIONS), *loader])


def add_tools(request: ModelRequest, offer: bytes | None, tally: Tally) -> OfferedTools:
    names, can_answer = request.tool_names or (), request.allows_hidden_rounds
    declared = _declared(request)
    if not names or offer is None:  # A request for a summary, say. Its digests should be the usual ones.
        return OfferedTools(ToolNames() if can_answer else None)
    offered = {fields["name"]: fields for fields in exact_json.peek(offer)}
    if not can_answer:
        # A call that we can't answer would reach the client, which is worse than a slow turn.
        if LOAD.name in offered or (offered and not declared):
            tally.note_break(PrefixBreak.TOOLS_WITHDRAWN)
        return OfferedTools(declared)

    loader, lazy = offered.pop(LOAD.name, None), None
    retrieval = declared or ToolNames(_free(READ, names), _free(SEARCH, names))
    called = {READ: retrieval.read, SEARCH: retrieval.search}
    tools = [replace(ToolDefinition(**fields), name=called[name]) for name, fields in offered.items()]
    tools = [tool for tool in tools if tool.name not in names]
    if loader and LOAD.name not in names:
        outlined = LazyTools(request, Patterns(loader.pop("keep")))
        if outlined.outlines:
            lazy = outlined
            request.replace_tools(lazy.outlines)
            tally.prompt.schemas -= lazy.saved_bytes
            tools.append(ToolDefinition(**loader))
    if tools:
        request.add_tools(tools)
        tally.prompt.schemas += len(exact_json.dump([tool.fields for tool in tools]))
    # A relay's digest gives the bare names, as it can't know the prefix that the client adds.
    hidden = frozenset([*((READ, SEARCH) if declared else ()), *(tool.name for tool in tools)])
    return OfferedTools(retrieval if declared or offered else None, hidden.difference(names), lazy)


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
