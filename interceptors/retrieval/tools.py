"""Answers a call to a retrieval tool. Whatever the model sent, the answer says what to do next."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from interceptors.dialects.base import ToolCall
from interceptors.formats import data, wrapper
from interceptors.formats.envelope import open_envelope
from interceptors.formats.tables import Table
from interceptors.retrieval import fields, pages
from interceptors.wire import exact_json
from interceptors.wire.tool_names import REPLY_CHARACTERS, SEARCH
from storage.artifacts import seekable
from storage.artifacts.catalogue import Artifact
from storage.artifacts.originals import Artifacts
from storage.artifacts.search import Position
from storage.errors import ArtifactError, CorruptArtifactError, StoreError
from storage.text import to_bytes, to_text

log = logging.getLogger(__name__)

_DEFAULT_LINES = 200
_DEFAULT_CONTEXT = 2
_TO_THE_END = 2**53
_MAX_FIELDS, _LONGEST_FIELD = 50, 200
# Escapes and wide characters make a result several times the size of the text in it.
_LARGEST_READ_AS_DATA = 4 * data.MAX_CHARACTERS


class ArgumentError(ArtifactError):
    code = "bad_arguments"


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    outcome: str = "ok"
    artifact_id: str | None = None


class Retriever:
    def __init__(
        self,
        artifacts: Artifacts,
        caller: str | None,
        revive: Callable[[str], bool] = lambda _: False,
        wrappers: Mapping[str, str] = {},
    ) -> None:
        """`revive` stores an artifact again if its original is at hand, and says whether it did.

        `wrappers` marks as untrusted what was stored at a relay, before the client could mark it.
        """
        self._wrappers = wrappers
        self._artifacts = artifacts
        self._caller = caller
        self._revive = revive

    def answer(self, call: ToolCall, room: int = REPLY_CHARACTERS) -> Answer:
        arguments = _arguments_of(call)
        try:
            if "id" not in arguments:
                sent = call.arguments[:200]
                raise ArgumentError(f'Call again with a JSON object that has an "id". You sent: {sent}')
            artifact_id = str(arguments["id"]).strip()
            try:
                return self._page(call.name, artifact_id, arguments, room)
            except CorruptArtifactError as error:
                log.warning("%s", error)
                if not self._revive(artifact_id):
                    raise
                return self._page(call.name, artifact_id, arguments, room)
        except ArtifactError as error:
            return Answer(f"[toolweir] {error}", error.code)
        except (StoreError, OSError) as error:
            log.warning("retrieval failed: %s", error)
            advice = "[toolweir] The store can't be read now. Run the tool again instead."
            return Answer(advice, "store_failed")

    def _page(self, tool: str, artifact_id: str, arguments: dict[str, Any], room: int) -> Answer:
        artifact = self._artifacts.find(self._caller, artifact_id)
        with self._artifacts.open(artifact, raw=True) as raw:
            opening = wrapper.opening_of(to_text(raw.read(0, wrapper.LONGEST_OPENING)))
        opening = opening or self._wrappers.get(artifact.id, "")
        room -= len(wrapper.rewrap(opening, ""))
        start = _start(arguments)
        if not tool.endswith(SEARCH) and (names := _names(arguments.get("fields"))):
            rows = range(start.line, _end_line(arguments, start, _TO_THE_END) + 1)
            page = fields.read(self._tables(artifact), artifact.id, names, rows, room)
        else:
            with self._artifacts.open(artifact) as text:
                page = _page_of_lines(text, artifact.id, tool, arguments, start, room)
        parts = (page.heading, page.body and wrapper.rewrap(opening, page.body), page.footing)
        return Answer("\n".join(filter(None, parts)), artifact_id=artifact.id)

    def _tables(self, artifact: Artifact) -> list[Table]:
        text = ""
        if artifact.raw_size <= _LARGEST_READ_AS_DATA:
            with self._artifacts.open(artifact, raw=True) as raw:
                text = open_envelope(to_text(raw.read(0, raw.size)), artifact.view).for_data().unformatted
        return fields.tables_in(text, artifact.id)


def page_of_text(text: str, name: str, call: ToolCall) -> str:
    """Answers a call about a text that is in memory. It goes by lines, and takes no `fields`."""
    arguments, data = _arguments_of(call), to_bytes(text)
    packed = seekable.pack(data, owner := hashlib.sha256(data).digest())
    lines = seekable.SeekableText(lambda at, size: packed[at : at + size], len(packed), owner)
    try:
        page = _page_of_lines(lines, name, call.name, arguments, _start(arguments), REPLY_CHARACTERS)
    except ArtifactError as error:
        return f"[toolweir] {error}"
    return "\n".join(filter(None, (page.heading, page.body, page.footing)))


def _page_of_lines(
    text: seekable.SeekableText, name: str, tool: str, arguments: dict[str, Any], start: Position, room: int
) -> pages.Page:
    if tool.endswith(SEARCH):
        context = _number(arguments, "context", _DEFAULT_CONTEXT)
        return pages.search(text, name, str(arguments.get("pattern", "")), context, start, room)
    return pages.read(text, name, start, _end_line(arguments, start, start.line + _DEFAULT_LINES - 1), room)


def _arguments_of(call: ToolCall) -> dict[str, Any]:
    return exact_json.load_object(call.arguments.encode("utf-8", "backslashreplace"))


def _start(arguments: dict[str, Any]) -> Position:
    return Position(max(_number(arguments, "start_line", 1), 1), _number(arguments, "offset", 0))


def _names(given: object) -> list[str]:
    """Small models also write a list as its JSON, or with commas."""
    if isinstance(given, str):
        given = [name.strip(" []\"'") for name in given.split(",")]
    if not isinstance(given, list | None) or len(given or ()) > _MAX_FIELDS:
        raise ArgumentError(f"fields must be a list of up to {_MAX_FIELDS} names of columns. Call again.")
    return [str(name)[:_LONGEST_FIELD] for name in given or () if name != ""]


def _end_line(arguments: dict[str, Any], start: Position, default: int) -> int:
    end_line = _number(arguments, "end_line", default)
    if end_line < start.line:
        raise ArgumentError("end_line is before start_line. Call again with them in order.")
    return end_line


def _number(arguments: dict[str, Any], name: str, default: int) -> int:
    """Small models write numbers as strings and floats too, and -1 for "to the end"."""
    value = arguments.get(name)
    if value is None or value == "":
        return default
    try:
        number = int(float(value))
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"{name} must be a whole number. Call again with one.") from None
    if number == -1 and name == "end_line":
        return _TO_THE_END
    if number < 0:
        raise ArgumentError(f"{name} can't be negative: lines count from 1. Call again.")
    return number
