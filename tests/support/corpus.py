"""A corpus: a folder of tool outputs, and cases.jsonl with the needles that each one's digest should keep."""

import contextlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import zstandard

from interceptors.dialects.base import ToolCall
from interceptors.outputs.verdicts import Output, Unstored, judge
from interceptors.policy.outputs import Mode, OutputSettings
from interceptors.wire.tool_names import ToolNames
from tests.support.chat import envelope

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class Case:
    id: str
    text: str
    tool: str
    arguments: dict
    exit_code: int | None
    task: str
    needles: list
    """Each is a text, or a list of texts of which one is enough."""

    def result(self, bare=False):
        """As Hermes would send it, or without the envelope."""
        return self.text if bare or self.tool != "terminal" else envelope(self.text, self.exit_code or 0)

    def missing_from(self, shown):
        with contextlib.suppress(ValueError):
            shown += "\n".join(_strings(json.loads(shown)))
        shown = _COLOUR.sub("", shown)
        return [
            n for n in self.needles if not any(form in shown for form in ([n] if isinstance(n, str) else n))
        ]

    def verdict(self, bare=False, **settings):
        return verdict_on(self.result(bare), self.tool, self.arguments, self.task, **settings)


def verdict_on(result, tool="terminal", arguments=None, request="", mode="handlers", **settings):
    output = Output(result, ToolCall("call_1", tool, json.dumps(arguments or {})), request)
    return judge(output, OutputSettings(Mode(mode), **settings), ToolNames(), Unstored.of)


def load(folder):
    for line in Path(folder, "cases.jsonl").read_text().splitlines():
        fields = json.loads(line)
        path = Path(folder, fields["file"])
        data = path.read_bytes() if path.exists() else zstandard.decompress(Path(f"{path}.zst").read_bytes())
        yield Case(
            text=data.decode(), **{name: fields[name] for name in Case.__annotations__ if name != "text"}
        )


def _strings(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    else:
        yield str(value)
