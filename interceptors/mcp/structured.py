"""Shrinks a result's `structuredContent` and keeps its shape, which clients check against a schema.

Long strings are cut, and long arrays and maps lose their tails. No value changes its type. A note says so, in
place of a long string or else as a member of its own.
"""

import re
from typing import Any

from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_list, as_object

NOTE_MEMBER = "toolweir"

_SMALL_BYTES = 300
_KEPT_CHARACTERS = 80
_KEPT_ITEMS, _KEPT_ENTRIES = 3, 20
# An object with more members than this is a map, and no record whose fields a schema would require.
_LARGEST_RECORD = 200
_MAX_DEPTH = 40
# At a schema's top, these could refuse the note's member.
_LIMITING_MEMBERS = {"$ref", "allOf", "anyOf", "maxProperties", "patternProperties", "propertyNames"}
_BREAKABLE = re.compile(
    rb'"(?:minItems|minLength|minProperties|minContains)"\s*:\s*(?:[2-9]|\d\d)'
    rb'|"(?:pattern|contentEncoding|contentMediaType)"\s*:\s*"|"(?:uniqueItems)"\s*:\s*true'
    rb'|"(?:contains|not|if)"\s*:\s*\{|"(?:oneOf|prefixItems)"\s*:\s*\['
    rb'|"format"\s*:\s*"(?:uri|iri|url|byte|base64|regex|json-pointer)'
)


def schema_after_shortening(schema: bytes) -> bytes | None:
    """A schema that also accepts this one's values once they are shrunk. None if no close one does."""
    fields = as_object(exact_json.peek(schema))
    if _BREAKABLE.search(schema) or _demands_much(fields) or not _LIMITING_MEMBERS.isdisjoint(fields):
        return None
    if fields.get("additionalProperties", True) is True and "unevaluatedProperties" not in fields:
        return schema
    members = exact_json.members(schema)
    properties = {NOTE_MEMBER: b'{"type":"string"}'} | exact_json.members(members.get("properties", b"{}"))
    return exact_json.join_members(members | {"properties": exact_json.join_members(properties)})


def shrunk(value: bytes, note: str, artifact_id: str) -> bytes:
    """`value` is an object."""
    shrinker = _Shrinker(note, artifact_id)
    short = shrinker.shrink(value)
    if shrinker.placed_note:
        return short
    members = exact_json.members(short)
    if NOTE_MEMBER in members:
        return value
    said = f"[toolweir] The other members are cut short: an array keeps only its first items.\n{note}"
    return exact_json.join_members({NOTE_MEMBER: exact_json.dump(said)} | members)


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


class _Shrinker:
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
