"""Lazy tool schemas: the model sees an outline of most tools, and loads a whole definition when it needs one.

An outline keeps its parameters' names and types, because local servers build a grammar from them.
Outlines are in every prefix, so what `outline` gives for a tool never changes.
"""

import difflib
import re
from collections.abc import Iterable
from typing import Any

from interceptors.dialects.base import ToolCall, ToolDefinition
from interceptors.dialects.request import ModelRequest
from interceptors.policy.patterns import Patterns
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_list, as_object
from interceptors.wire.tool_names import is_retrieval_tool
from storage.text import to_bytes, to_text

LOAD = ToolDefinition(
    "load_tools",
    "Get the instructions of tools marked [load first]. Call this before your first use of such a tool.",
    {
        "type": "object",
        "properties": {"names": {"type": "array", "items": {"type": "string"}}},
        "required": ["names"],
    },
)
_MARK = "[load first] "
_SUMMARY_CHARACTERS = 100
# A smaller saving doesn't pay for the round that loads the tool.
_LEAST_SAVED_BYTES = 100
_SENTENCE_END = re.compile(r"(?<=[a-z0-9)]{2}[.!?])\s|\n|(?<=。)")
_TOOL_SEARCH = re.compile(r"(?i)(?<![a-z])(?:tool_?search|search_?tools?)(?![a-z])")


class LazyTools:
    def __init__(self, request: ModelRequest, keep: Patterns, *, spares_special_tools: bool) -> None:
        """Special are a client's own tool search, and the tools whose schemas the server itself relies on."""
        self.whole: dict[str, ToolDefinition] = {}
        """The tools of which the model has only an outline."""
        self.outlines: dict[str, ToolDefinition] = {}
        self.saved_bytes = 0
        self.newly_loaded: set[str] = set()
        self._names = list(request.tool_names or ())
        self._tools = {tool.name: tool for tool in request.tools}
        self.knows_every_tool = request.names_every_tool and not any(map(_TOOL_SEARCH.search, self._names))
        """Otherwise a call to a tool that is not listed may be one that the client can run."""
        for tool in () if request.lists_tools_in_history else self._tools.values():
            if spares_special_tools and (tool.strict or tool.for_programs or _TOOL_SEARCH.search(tool.name)):
                continue
            brief = outline(tool)
            saved = len(_written(tool)) - len(_written(brief))
            if saved >= _LEAST_SAVED_BYTES and tool.name not in keep and not is_retrieval_tool(tool.name):
                self.whole[tool.name], self.outlines[tool.name] = tool, brief
                self.saved_bytes += saved
        self.usable = set(self._names) - self.whole.keys()
        """Calls to these reach the client. Readers hold this very set, so it changes only between rounds."""

    def admit(self, loaded: Iterable[str]) -> None:
        self.usable.update(self.whole.keys() & loaded)

    def answer(self, call: ToolCall) -> str:
        """For a call to the loader, to a tool that is not loaded, or to none that exists."""
        if call.name != LOAD.name:
            if call.name not in self.whole:
                return f"[toolweir] Nothing was run. {self._unknown(call.name)}"
            return f"[toolweir] {call.name} was not run, as it was not loaded. {self._load(call.name)}"
        arguments = exact_json.load_object(to_bytes(call.arguments))
        asked = arguments.get("names") or arguments.get("name")
        names = re.findall(r"[\w.-]+", asked) if isinstance(asked, str) else [*map(str, as_list(asked))]
        answers = [
            self._load(name) if name in self._tools else self._unknown(name)
            for name in dict.fromkeys(names[:32])
        ]
        return "[toolweir] " + ("\n\n".join(answers) or 'Call again with a list, as in {"names": ["NAME"]}.')

    def _load(self, name: str) -> str:
        self.newly_loaded.add(name)
        definition = to_text(_written(self._tools[name]))
        return f"{name} is loaded now. Call it, following this definition:\n{definition}"

    def _unknown(self, name: str) -> str:
        close = " or ".join(difflib.get_close_matches(name[:100], self._names))
        return f"There is no tool {name[:100]!r}. Use one of your tools{f': perhaps {close}' * bool(close)}."


def outline(tool: ToolDefinition) -> ToolDefinition:
    summary = " ".join(_SENTENCE_END.split(tool.description.strip(), maxsplit=1)[0].split())
    if len(summary) > _SUMMARY_CHARACTERS:
        summary = (summary[:_SUMMARY_CHARACTERS].rpartition(" ")[0] or summary[:_SUMMARY_CHARACTERS]) + "…"
    properties = {name: _type_of(each) for name, each in as_object(tool.parameters.get("properties")).items()}
    return ToolDefinition(tool.name, _MARK + summary, {"type": "object", "properties": properties})


def _type_of(schema: object) -> dict[str, Any]:
    kind = as_object(schema).get("type")
    if _may_be_array(kind):  # some APIs refuse an array without items
        inner = as_object(as_object(schema).get("items")).get("type")
        return {"type": kind, "items": {"type": inner} if inner and not _may_be_array(inner) else {}}
    return {"type": kind} if kind else {}


def _may_be_array(kind: object) -> bool:
    return kind == "array" or "array" in as_list(kind)


def _written(tool: ToolDefinition) -> bytes:
    return exact_json.dump({"description": tool.description, "parameters": tool.parameters})
