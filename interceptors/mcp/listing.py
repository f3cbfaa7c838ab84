"""Filters a relay's list of tools for one caller, and remembers what the list says of each."""

import enum
from collections.abc import Mapping

from interceptors.mcp import own_tools, structured
from interceptors.policy.authorise import Grant
from interceptors.retrieval.definitions import DEFINITIONS
from interceptors.wire import exact_json, rpc
from interceptors.wire.exact_json import as_object
from interceptors.wire.keys import key
from interceptors.wire.tool_names import READ, SEARCH
from storage.store import Store
from storage.tables.upstream_facts import ToolHint

_APP_KEYS = frozenset(["ui", "ui/resourceUri"])


class Hint(enum.StrEnum):
    READ_ONLY = "read-only"
    APP = "app"
    """The host gives its results to a page, which needs every value."""


class ToolHints:
    """Kept in the ledger, since a client does not list the tools again when we restart. This blocks."""

    def __init__(self, store: Store, caller: str, upstream: str) -> None:
        self._hints = store.tool_hints
        self._scope = (caller, upstream)

    def has(self, tool: str, hint: Hint) -> bool:
        return self._hints.one(key(hint, *self._scope, tool)) == ToolHint(True)

    def learn(self, hint: Hint, by_tool: Mapping[str, bool]) -> None:
        hints = {key(hint, *self._scope, tool): ToolHint(holds) for tool, holds in by_tool.items()}
        known = self._hints.get([*hints])
        self._hints.replace({key: hint for key, hint in hints.items() if known.get(key, (False,)) != hint})


def edit_list(
    result: dict[str, bytes], grant: Grant, hints: ToolHints, *, digesting: bool
) -> dict[str, bytes]:
    """Raises ValueError if the list can't be read."""
    route, kept, read_only, apps = grant.route, [], {}, {}
    listed = exact_json.items(result["tools"])
    for raw in listed:
        fields = exact_json.members(raw)
        name = exact_json.peek(fields.get("name", b"null"))
        if not isinstance(name, str):
            raise ValueError("a tool has no name")
        annotations = as_object(exact_json.peek(fields.get("annotations", b"null")))
        read_only[name] = annotations.get("readOnlyHint") is True
        apps[name] = not _APP_KEYS.isdisjoint(exact_json.load_object(fields.get("_meta", b"{}")))
        if name in (READ, SEARCH) or not route.allows_tool(name) or (route.read_only and not read_only[name]):
            continue
        declared = fields.get("outputSchema")
        if digesting and declared and (schema := structured.schema_after_shortening(declared)) != declared:
            del fields["outputSchema"]
            fields |= {"outputSchema": schema} if schema else {}
            raw = exact_json.join_members(fields)
        kept.append(exact_json.join_members(fields) if route.hides_tools else raw)
    hints.learn(Hint.READ_ONLY, read_only)
    hints.learn(Hint.APP, apps)
    if digesting and result.get("nextCursor", b"null") == b"null":  # on one page alone, the last
        ours = (tool for tool in DEFINITIONS if tool.name not in route.deny_tools)
        kept += [exact_json.dump(own_tools.describe(tool)) for tool in ours]
    if route.hides_tools:  # even if this page lost none, since all pages must have one scope
        result = rpc.made_private(result)
    return result if kept == listed else result | {"tools": exact_json.join_items(kept)}
