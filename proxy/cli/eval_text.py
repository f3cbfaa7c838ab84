"""An eval as text, the same for a person and for a reviewer."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from proxy.core import units

_FACTS = (
    "id", "created", "reviewed", "note", "caller", "upstream", "model", "tier", "conversation", "session",
)  # fmt: skip


def facts(record: dict[str, Any]) -> Iterator[str]:
    yield from (f"{name:13}{record[name]}" for name in _FACTS if record.get(name))
    if messages := record.get("whole_messages"):
        yield f"{'kept whole':13}{units.counted(messages, 'message')}"
    yield from (f"{'artifact':13}{name}" for name in record["artifacts"])


def turns(listed: Sequence[dict[str, Any]]) -> Iterator[str]:
    for turn in listed:
        parts = [turn["text"]] if "text" in turn else []
        parts += [f"{call['tool']} {call['arguments']}" for call in turn.get("calls", ())]
        for result in turn.get("results", ()):
            heading = [f"{result['tool']}, {units.show_size(result['size'])}", *result["artifacts"]]
            parts += [" ".join(heading), result["text"]]
        yield f"\n{turn['role']}:\n" + textwrap.indent("\n".join(parts), "  ")
