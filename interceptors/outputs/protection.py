"""Tells working material from output. A model edits, quotes or obeys the former, so it needs all of it."""

import re
from collections.abc import Iterator
from typing import Any

from interceptors import exact_json
from interceptors.dialects.base import ToolCall
from interceptors.outputs import shell
from interceptors.retrieval.definitions import is_retrieval_tool
from storage.text import to_bytes


def _names(*names: str) -> re.Pattern[str]:
    """Matches a tool by its own name, also behind an MCP server's prefix."""
    return re.compile(rf"(?:^|__|[./:])(?:{'|'.join(names)})$", re.IGNORECASE)


_FILE_READERS = _names(
    "read", "read_file", "readfile", "read_text_file", "read_multiple_files", "read_many_files", "view_file",
    "open_file", "get_file_contents", "str_replace_editor", "str_replace_based_edit_tool", "notebookread",
)  # fmt: skip
_SKILLS_AND_PATCHES = _names(
    "skill", "skill_view", "skills_list", "skill_manage", "tool_describe",
    "patch", "apply_patch", "edit", "edit_file", "multiedit", "write", "write_file",
)  # fmt: skip
_OTHER_AGENTS = _names(
    "delegate_task", "delegate_subagent", "dispatch_chat", "dispatch_agent", "check_dispatch",
    "collect_dispatches", "llm_call", "llm_direct", "escalate_remote", "mixture_of_agents", "task", "agent",
)  # fmt: skip

_PATH_ARGUMENTS = ("path", "file_path", "filePath", "file", "filename", "target_file", "absolute_path")
_SHELL_READERS = frozenset(
    ["cat", "sed", "head", "tail", "nl", "bat", "batcat", "less", "more", "tac", "expand"]
)
_LAUNCHERS = frozenset(
    ["sudo", "env", "command", "time", "timeout", "nice", "ssh", "docker", "podman", "kubectl"]
)
_OPTIONS_WITH_VALUE = {"head": ("-n", "-c"), "tail": ("-n", "-c"), "nl": ("-b", "-w", "-s", "-v")}

_LOG_OR_DATA = re.compile(
    r"""
      \.(?:log|out|err|stdout|stderr|trace|csv|tsv|jsonl|ndjson|dat|dump|har|geojson|rout|fasta|fastq|vcf|map)
        (?:[.-][\d.-]+)?$
    | \.[oe]\d+$                                  # batch schedulers' job output
    | (?:\.lock|-lock\.json|-lock\.yaml|\.min\.js|(?:^|/)go\.sum)$
    | ^/(?:var/log|proc|dev)/
    | (?:^|/)(?:logs?|hermes-results)/(?:.*/)?[^./]*(?:\.txt|\.json|\.\d+)?$
    | (?:^|[/_.-])(?:logs?|out|output|stdout|stderr|results?)(?:[_.-][^/]*)?\.txt$
    | (?:^|[/_.-])(?:logs?|out|output|results?|data|dump|export|records|report|response)
        (?:[_.-][^/]*)?\.(?:json|xml)$
    | (?:^|/)data/.*\.(?:json|xml|txt)$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_PATH = 1024


def real_call(call: ToolCall) -> tuple[str, dict[str, Any]]:
    """A call's tool and arguments. Hermes hides seldom-used tools behind one named `tool_call`."""
    name, arguments = call.name, exact_json.load_object(to_bytes(call.arguments))
    if name == "tool_call" and isinstance(arguments.get("name"), str):
        name, inner = arguments["name"], arguments.get("arguments")
        arguments = (
            exact_json.load_object(to_bytes(inner)) if isinstance(inner, str) else exact_json.as_object(inner)
        )
    return name, arguments


def is_working_material(tool: str, arguments: dict[str, Any]) -> bool:
    if is_retrieval_tool(tool) or _SKILLS_AND_PATCHES.search(tool) or _OTHER_AGENTS.search(tool):
        return True
    if _FILE_READERS.search(tool):
        paths = (exact_json.as_text(arguments.get(name)) for name in _PATH_ARGUMENTS)
        return not any(map(_is_log_or_data, paths))
    return any(not _is_log_or_data(path) for path in _files_printed(shell.command_of(arguments)))


def _is_log_or_data(path: str) -> bool:
    return bool(_LOG_OR_DATA.search(path[-_LONGEST_PATH:]))


def _files_printed(command: str) -> Iterator[str]:
    """The files whose text `command` shows as it is, or in part."""
    for pipeline in shell.pipelines(command):
        last = pipeline[-1]
        if last.program == "xargs" and _SHELL_READERS.intersection(last.arguments) and not last.redirected:
            yield from (word for word in pipeline[0].arguments if "*" in word)
        first, *filters = pipeline
        if last.redirected or any(stage.program not in _SHELL_READERS for stage in filters):
            continue
        if first.program in _LAUNCHERS:
            first = _launched(first)
        if first.program == "git" and "show" in first.arguments[:3]:
            yield from (word.partition(":")[2] for word in first.arguments if ":" in word and word[0] != "-")
        elif first.program in _SHELL_READERS:
            yield from _operands(first)


def _launched(stage: shell.Stage) -> shell.Stage:
    """The reader that a command such as `sudo -u app` or `ssh host` runs, if it runs one."""
    words = " ".join(stage.arguments).split() if stage.program == "ssh" else stage.arguments
    for at, word in enumerate(words):
        if word in _SHELL_READERS and "|" not in words[:at]:
            return shell.Stage(word, words[at + 1 :], stage.inputs)
    return stage


def _operands(stage: shell.Stage) -> list[str]:
    is_sed = stage.program == "sed"
    if is_sed and any(word.startswith(("-i", "--in-place")) for word in stage.arguments):
        return []
    with_value = ("-e", "-f") if is_sed else _OPTIONS_WITH_VALUE.get(stage.program, ())
    pairs = zip(["", *stage.arguments], stage.arguments, strict=False)
    operands = [word for previous, word in pairs if not word.startswith("-") and previous not in with_value]
    script_comes_first = is_sed and not any(word in with_value for word in stage.arguments)
    return operands[script_comes_first:] + stage.inputs
