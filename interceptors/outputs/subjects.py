"""What a tool call is about: the files that it reads or changes, and a name that a model can find it by."""

import posixpath
import re
from dataclasses import dataclass

from interceptors.dialects.base import ToolCall
from interceptors.outputs import shell
from interceptors.outputs.calls import files_in, paths_in, real_call, words_of
from interceptors.wire.tool_names import is_retrieval_tool

_CHANGING = re.compile(r"(?<![a-z])(?:(?:multi)?edit|write|patch|replace|insert)(?![a-z])")
# Skills, memory, plans, and the user's answers to a question.
_LASTING_TOOL = re.compile(
    r"(?<![a-z])(?:skills?|memory|memories|rules?|instructions|todos?|plan|clarify|question|ask_user"
    r"|user_input|tool_describe|tool_search)(?![a-z])"
)
_LASTING_FILE = re.compile(
    r"(?:^|/)(?:(?:AGENTS?|CLAUDE|GEMINI|HERMES|QWEN|SOUL|SKILL|MEMORY|USER|CONVENTIONS)(?:\.\w+)?\.md"
    r"|\.hermes\.md|\.\w*rules|[\w.-]*instructions\.md)$"
    r"|(?:^|/)(?:\.?(?:skills|rules|memory|memories|memory-bank))/.*\.(?:md|mdc|txt)$",
    re.IGNORECASE,
)
_PLAIN_WORD = re.compile(r"\w+", re.ASCII)
_LONGEST_NAME = 60


@dataclass(frozen=True, slots=True)
class Subject:
    name: str
    """Such as "read of io.py" or "run of `make`"."""
    identity: tuple[str, str]
    """Equal for two calls that ask the same."""
    keyword: str
    """The arguments of every call with this name hold it, so looking for it saves reading the others."""
    read: frozenset[str]
    """The files whose text the result is."""
    changed: frozenset[str]
    is_command: bool
    is_lasting: bool
    """The result has rules, skills, memory or the user's words, which hold however old they are."""

    @property
    def is_retrieval(self) -> bool:
        return is_retrieval_tool(self.identity[0])

    @property
    def files(self) -> frozenset[str]:
        return self.read | self.changed


def subject_of(call: ToolCall) -> Subject:
    tool, arguments = real_call(call)
    words, command, files = words_of(tool), shell.command_of(arguments), files_in(call)
    printed = files.printed or (files.named if files.opened_by_script else [])
    read = frozenset(posixpath.normpath(path) for path in printed if path)
    changed = frozenset(map(posixpath.normpath, paths_in(arguments) if _CHANGING.search(words) else ()))
    if len(read) == 1 and files.printed:
        name = f"read of {(about := _clipped(posixpath.basename(min(read))))}"
    elif len(changed) == 1:
        name = f"{_clipped(tool)} of {(about := _clipped(posixpath.basename(min(changed))))}"
    elif command:
        name = f"run of `{(about := _clipped(command))}`"
    else:
        about = _clipped(next((value for value in arguments.values() if isinstance(value, str)), ""))
        name = f"{_clipped(tool)} call" + (f" for `{about}`" if about else "")
    keyword = max(_PLAIN_WORD.findall(about), key=len, default="")
    paths = (path.replace("\\", "/") for path in read)
    is_lasting = _LASTING_TOOL.search(words) or any(map(_LASTING_FILE.search, paths))
    return Subject(
        name, (tool, command or call.meaning), keyword, read, changed, bool(command), bool(is_lasting)
    )


def share_a_file(some: frozenset[str], others: frozenset[str]) -> bool:
    """One call may give a path in full, and another from the working folder."""
    return any(f"/{a}".endswith(f"/{b}") or f"/{b}".endswith(f"/{a}") for a in some for b in others)


def _clipped(text: str) -> str:
    text = " ".join(text[: 4 * _LONGEST_NAME].split())
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"
