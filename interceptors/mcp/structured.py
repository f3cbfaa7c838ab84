"""Shrinks a result's `structuredContent` and keeps its shape, which clients check against a schema.

Long strings are cut, and long arrays and maps lose their tails. No value changes its type.
"""

import re
from typing import Any

from interceptors import exact_json
from interceptors.exact_json import as_list, as_object

_SMALL_BYTES = 300
_KEPT_CHARACTERS = 80
_KEPT_ITEMS, _KEPT_ENTRIES = 3, 20
# An object with more members than this is a map, and no record whose fields a schema would require.
_LARGEST_RECORD = 200
_MAX_DEPTH = 40
_BREAKABLE = re.compile(
    rb'"(?:minItems|minLength|minProperties|minContains)"\s*:\s*(?:[2-9]|\d\d)'
    rb'|"(?:pattern|contentEncoding|contentMediaType)"\s*:\s*"|"(?:uniqueItems)"\s*:\s*true'
    rb'|"(?:contains|not|if)"\s*:\s*\{|"(?:oneOf|prefixItems)"\s*:\s*\['
    rb'|"format"\s*:\s*"(?:uri|iri|url|byte|base64|regex|json-pointer)'
)


def survives_shortening(schema: bytes) -> bool:
    """Whether all that fits this schema still fits it when shrunk."""
    return not (_BREAKABLE.search(schema) or _demands_much(exact_json.peek(schema)))


def _demands_much(schema: Any) -> bool:
    """Whether it names a value that would be cut, or requires more members than would be kept."""
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        fields = as_object(part)
        values = [fields.get("const"), *as_list(fields.get("enum"))]
        if any(len(exact_json.dump(value)) > _SMALL_BYTES for value in values):
            return True
        if len(as_list(fields.get("required"))) > _LARGEST_RECORD:
            return True
        waiting += [*fields.values(), *as_list(part)]
    return False


class Shrinker:
    def __init__(self, note: str, artifact_id: str) -> None:
        """`note` takes the place of the first long string."""
        self.placed_note = False
        self._note = note
        self._cut = f"… [toolweir: the rest is in {artifact_id}]"

    def shrink(self, raw: bytes, depth: int = 0) -> bytes:
        if len(raw) <= _SMALL_BYTES or depth > _MAX_DEPTH:
            return raw
        if raw.startswith(b"{"):
            members = list(exact_json.members(raw).items())
            kept = members if len(members) <= _LARGEST_RECORD else members[:_KEPT_ENTRIES]
            return exact_json.join_members({name: self.shrink(value, depth + 1) for name, value in kept})
        if raw.startswith(b"["):
            items = exact_json.items(raw)[: _KEPT_ITEMS if depth < 3 else 1]
            return exact_json.join_items([self.shrink(item, depth + 1) for item in items])
        if not raw.startswith(b'"'):
            return raw
        text = exact_json.load(raw)
        if len(text) <= _SMALL_BYTES:  # only its escapes were long, and a cut could make it longer
            return raw
        if len(text) > len(self._note) and not self.placed_note:
            self.placed_note = True
            return exact_json.dump(self._note)
        return exact_json.dump(text[:_KEPT_CHARACTERS] + self._cut)
