"""Reads a shell command well enough to tell which programs write to the terminal. Nothing is run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# shlex is slow, and what a longer command holds is a script or a file's text.
_LONGEST_COMMAND = 8000
_SHELLS = frozenset(["sh", "bash", "zsh", "dash"])
_LEADING_WORDS = re.compile(r"\w+=.*|then|else|do|\{", re.DOTALL)
_COMMENT = re.compile(r"""('[^']*'|"(?:[^"\\]|\\.)*"|\\.)|(?<!\S)#[^\n]*""")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_HERE_DOCUMENT = re.compile(
    r"<<-?\s*(['\"]?)(\w++)\1([^\n]*+)\n.*?(?:^[^\S\n]*+\2$|\Z)", re.DOTALL | re.MULTILINE
)
_ERROR_REDIRECTION = re.compile(r"(?<!\S)2>>?\s*(?:&\d|[^\s;|&]+)")


@dataclass(slots=True)
class Stage:
    program: str = ""
    arguments: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    redirected: bool = False


def command_of(arguments: dict[str, Any]) -> str:
    """The command in a tool call's arguments, or nothing."""
    command = arguments.get("command") or arguments.get("cmd")
    if isinstance(command, list):
        return shlex.join(map(str, command))
    return command if isinstance(command, str) else ""


def pipelines(command: str) -> Iterator[list[Stage]]:
    for pipeline in _split(command):
        first = pipeline[0]
        if len(pipeline) == 1 and first.program in _SHELLS and first.arguments[:1] in (["-c"], ["-lc"]):
            yield from _split(" ".join(first.arguments[1:2]))
        else:
            yield pipeline


def _split(command: str) -> Iterator[list[Stage]]:
    command = _HERE_DOCUMENT.sub(r"\3", command[:_LONGEST_COMMAND]).replace("\\\n", " ")
    command = _SUBSTITUTION.sub("_", _COMMENT.sub(lambda match: match[1] or "", command))
    lexer = shlex.shlex(_ERROR_REDIRECTION.sub("", command), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = iter(list(lexer))
    except ValueError:
        return
    pipeline = [Stage()]
    for word in words:
        stage = pipeline[-1]
        if word.strip("\n") in ("|", "|&"):
            pipeline.append(Stage())
        elif word == "<":
            stage.inputs.append(next(words, ""))
        elif word in (">", ">>", "&>"):
            stage.redirected = bool(next(words, ""))
        elif word and not word.strip("();&|\n"):
            yield pipeline
            pipeline = [Stage()]
        elif stage.program:
            stage.arguments.append(word)
        elif not _LEADING_WORDS.fullmatch(word):
            stage.program = word.rpartition("/")[2]
    yield pipeline
