"""Herald's routing block, which opens a task that one agent hands to another."""

import re
from dataclasses import dataclass

from interceptors.wire.errors import DenialError

_OPENING, _CLOSING = "[HERALD ROUTING CONTEXT]", "[/HERALD ROUTING CONTEXT]"
_LONGEST_BLOCK = 8192
_FIELD = re.compile(r"\s*(trace_id|edge_id|parent_edge_id|hop_count|max_hops)\s*:(.*)", re.IGNORECASE)
_COUNT = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True, slots=True)
class Lineage:
    trace: str = ""
    edge: str = ""
    parent_edge: str = ""
    hop: int | None = None
    max_hops: int | None = None


def read_lineage(task: str) -> Lineage:
    """Empty where the task has no block. One that can't be read is refused, or it would lift the budget."""
    start = task.lstrip()[:_LONGEST_BLOCK]
    if not start.startswith(_OPENING):
        return Lineage()
    block, closed, _ = start.removeprefix(_OPENING).partition(_CLOSING)
    if not closed:
        raise _malformed(f"has no {_CLOSING} in its first {_LONGEST_BLOCK:,} characters")
    fields: dict[str, str] = {}
    for match in filter(None, map(_FIELD.fullmatch, block.splitlines())):
        if (name := match[1].lower()) in fields:
            raise _malformed(f"gives {name} twice")
        fields[name] = match[2].strip()
    return Lineage(
        fields.get("trace_id", ""),
        fields.get("edge_id", ""),
        fields.get("parent_edge_id", ""),
        _count(fields, "hop_count"),
        _count(fields, "max_hops") if "max_hops" in fields else None,
    )


def _count(fields: dict[str, str], name: str) -> int:
    if not _COUNT.fullmatch(fields.get(name, "")):
        raise _malformed(f"has no whole number for {name}")
    return int(fields[name])


def _malformed(fault: str) -> DenialError:
    return DenialError("bad_lineage", f"The Herald routing block {fault}. Send it as Herald wrote it.")
