"""Reads a shell command well enough to tell which files it prints. Nothing is run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# shlex is slow, and what a longer command holds is a script or a file's text.
_LONGEST_COMMAND = 8000
_SHELLS = {"sh", "bash", "zsh", "dash"}
_LEADING_WORDS = re.compile(r"\w+=.*|then|else|do|\{", re.DOTALL)
_COMMENT = re.compile(r"""('[^']*'|"(?:[^"\\]|\\.)*"|\\.)|(?<!\S)#[^\n]*""")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_HERE_DOCUMENT = re.compile(r"(?ms)<<-?\s*(['\"]?)(\w++)\1([^\n]*+)\n.*?(?:^[^\S\n]*+\2$|\Z)")
_ERROR_REDIRECTION = re.compile(r"(?<!\S)2>>?\s*(?:&\d|[^\s;|&]+)")
_READERS = {"cat", "sed", "head", "tail", "nl", "bat", "batcat", "less", "more", "tac", "expand"}
_LAUNCHERS = {"sudo", "env", "command", "time", "timeout", "nice", "ssh", "docker", "podman", "kubectl"}
_OPTIONS_WITH_VALUE = {"head": ("-n", "-c"), "tail": ("-n", "-c"), "nl": ("-b", "-w", "-s", "-v")}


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


def files_printed(command: str) -> Iterator[str]:
    """The files whose text `command` shows as it is, or in part."""
    for pipeline in _pipelines(command):
        last = pipeline[-1]
        if last.program == "xargs" and _READERS.intersection(last.arguments) and not last.redirected:
            yield from (word for word in pipeline[0].arguments if "*" in word)
        first, *filters = pipeline
        if last.redirected or any(stage.program not in _READERS for stage in filters):
            continue
        if first.program in _LAUNCHERS:
            first = _launched(first)
        if first.program == "git" and "show" in first.arguments[:3]:
            yield from (word.partition(":")[2] for word in first.arguments if ":" in word and word[0] != "-")
        elif first.program in _READERS:
            yield from _operands(first)


def _launched(stage: Stage) -> Stage:
    """The reader that a command such as `sudo -u app` or `ssh host` runs, if it runs one."""
    words = " ".join(stage.arguments).split() if stage.program == "ssh" else stage.arguments
    for at, word in enumerate(words):
        if word in _READERS and "|" not in words[:at]:
            return Stage(word, words[at + 1 :], stage.inputs)
    return stage


def _operands(stage: Stage) -> list[str]:
    is_sed = stage.program == "sed"
    if is_sed and any(word.startswith(("-i", "--in-place")) for word in stage.arguments):
        return []
    with_value = ("-e", "-f") if is_sed else _OPTIONS_WITH_VALUE.get(stage.program, ())
    pairs = zip(["", *stage.arguments], stage.arguments, strict=False)
    operands = [word for previous, word in pairs if not word.startswith("-") and previous not in with_value]
    script_comes_first = is_sed and not any(word in with_value for word in stage.arguments)
    return operands[script_comes_first:] + stage.inputs


def _pipelines(command: str) -> Iterator[list[Stage]]:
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
