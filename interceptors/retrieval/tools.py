"""Answers a call to a retrieval tool. Whatever the model sent, the answer says what to do next."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from interceptors import exact_json
from interceptors.dialects.base import ToolCall
from interceptors.outputs import wrapper
from interceptors.retrieval import pages
from interceptors.retrieval.definitions import SEARCH
from storage.artifacts import Artifacts
from storage.errors import ArtifactError, CorruptArtifactError, StoreError
from storage.search import Place
from storage.text import to_text

log = logging.getLogger(__name__)

REPLY_CHARACTERS = 16_000
_DEFAULT_LINES = 200
_DEFAULT_CONTEXT = 2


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
        arguments = exact_json.load_object(call.arguments.encode("utf-8", "backslashreplace"))
        try:
            if "id" not in arguments:
                raise ArgumentError(
                    f'Call again with a JSON object that has an "id". You sent: {call.arguments[:200]}'
                )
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
            return Answer(
                "[toolweir] The store can't be read now. Run the tool again instead.", "store_failed"
            )

    def _page(self, tool: str, artifact_id: str, arguments: dict[str, Any], room: int) -> Answer:
        artifact = self._artifacts.find(self._caller, artifact_id)
        with self._artifacts.open(artifact, raw=True) as raw:
            opening = wrapper.opening_of(to_text(raw.read(0, wrapper.LONGEST_OPENING)))
        opening = opening or self._wrappers.get(artifact.id, "")
        room -= len(wrapper.rewrap(opening, ""))
        start = Place(max(_number(arguments, "start_line", 1), 1), _number(arguments, "offset", 0))
        with self._artifacts.open(artifact) as text:
            if tool.endswith(SEARCH):
                context = _number(arguments, "context", _DEFAULT_CONTEXT)
                page = pages.search(
                    text, artifact.id, str(arguments.get("pattern", "")), context, start, room
                )
            else:
                end_line = _number(arguments, "end_line", start.line + _DEFAULT_LINES - 1)
                if end_line < start.line:
                    raise ArgumentError("end_line is before start_line. Call again with them in order.")
                page = pages.read(text, artifact.id, start, end_line, room)
        parts = (page.heading, page.body and wrapper.rewrap(opening, page.body), page.footing)
        return Answer("\n".join(filter(None, parts)), artifact_id=artifact.id)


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
        return 2**53
    if number < 0:
        raise ArgumentError(f"{name} can't be negative: lines count from 1. Call again.")
    return number
