"""What a tool call tells of its result: which files it prints or names, and whether it must be obeyed."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from interceptors.dialects.base import ToolCall
from interceptors.outputs import shell
from interceptors.wire import exact_json
from storage.text import to_bytes

# Instructions, patches and other agents' replies look like any other text, so only the tool's name can tell.
# An MCP server's prefix may stand before the name.
_TO_BE_OBEYED = re.compile(
    r"(?i)(?:^|__|[./:-])(?:skill|skill_view|skills_list|skill_manage|tool_describe"
    r"|patch|apply_patch|edit|edit_file|multiedit|write|write_file"
    r"|delegate_task|delegate_subagent|dispatch_chat|dispatch_agent|check_dispatch|collect_dispatches"
    r"|llm_call|llm_direct|escalate_remote|mixture_of_agents|task|agent)$"
)

_READING = re.compile(r"(?<![a-z])(?:read|view|open|editor|contents)(?![a-z])")
_READING_FILES = re.compile(r"(?:^|__)read$|(?<![a-z])read.*file")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PATH_ARGUMENT = re.compile(r"(?:path|file|file_?name)s?$", re.IGNORECASE)
_OPENS_A_FILE = re.compile(r"\b(?:open|read\w{0,12})\(")
_URL = re.compile(r"\b(?!file:)[a-z]{2,10}://\S*")
_WORD = re.compile(r"[\w./\\~@+-]+")
_READ_CHARACTERS = 8000
_LONGEST_PATH = 1024

_LOG_OR_DATA = re.compile(
    r"""
      \.(?:log|out|output|err|stdout|stderr|trace|csv|tsv|jsonl|ndjson|dat|dump|har|geojson|rout|fasta|fastq|vcf|map)
        (?:[.-][\d.-]+)?$
    | \.(?:xlsx?|ods|parquet|sqlite3?|db|pdf)$    # what a tool extracts from these is not their text
    | \.[oe]\d+$                                  # batch schedulers' job output
    | (?:\.lock|-lock\.json|-lock\.yaml|\.min\.js|(?:^|/)go\.sum)$
    | ^/(?:var/log|proc|dev)/
    | (?:(?:^|/)logs?|(?:tool|hermes)[-_](?:output|result)s?)/(?:.*/)?[^./]*(?:\.txt|\.json|\.\d+)?$
    | (?:^|[/_.-])(?:logs?|out|output|stdout|stderr|results?)(?:[_.-][^/]*)?\.txt$
    | (?:^|[/_.-])(?:logs?|out|output|results?|data|dump|export|records|report|response)
        (?:[_.-][^/]*)?\.(?:json|xml)$
    | (?:^|/)data/.*\.(?:json|xml|txt)$
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class NamedFiles:
    """The files in a call that may be working material. Those named as logs or data are not among them."""

    printed: list[str]
    """The result is their text."""
    named: list[str]
    """Those printed, and any source or document that the arguments mention, which a script may print."""
    opened_by_script: bool
    """The call is a script that opens or reads some file."""
    opens_a_table: bool
    """A reading tool opened a CSV file, which is how an edit of it begins."""

    def name_any(self, *suffixes: str) -> bool:
        return any(path.lower().endswith(suffixes) for path in self.named)


def real_call(call: ToolCall) -> tuple[str, dict[str, Any]]:
    """A call's tool and arguments. Hermes hides seldom-used tools behind one named `tool_call`."""
    name, arguments = call.name, exact_json.load_object(to_bytes(call.arguments))
    if name == "tool_call" and isinstance(arguments.get("name"), str):
        name, inner = arguments["name"], arguments.get("arguments")
        arguments = exact_json.as_object(inner)
        if isinstance(inner, str):
            arguments = exact_json.load_object(to_bytes(inner))
    return name, arguments


def is_to_be_obeyed(tool: str) -> bool:
    return bool(_TO_BE_OBEYED.search(tool))


def words_of(tool: str) -> str:
    return _WORD_BREAK.sub("_", tool).lower()


def paths_in(arguments: dict[str, Any]) -> list[str]:
    return _strings(value for name, value in arguments.items() if _PATH_ARGUMENT.search(name))


def files_in(call: ToolCall) -> NamedFiles:
    tool, arguments = real_call(call)
    paths, words = paths_in(arguments), words_of(tool)
    strings = [text[:_READ_CHARACTERS] for text in _strings(arguments.values())]
    if _READING_FILES.search(words) or (paths and _READING.search(words)):
        printed = paths or [""] * (not any(map(_is_log_or_data, strings)))
    else:
        printed = list(shell.files_printed(shell.command_of(arguments)))
    # Some tools take a script in place of JSON.
    written = " ".join(strings) if arguments else call.arguments
    mentioned = filter(is_source_name, _WORD.findall(_URL.sub("", written[:_READ_CHARACTERS])))
    opens_a_table = any(path in paths and path.lower().endswith((".csv", ".tsv")) for path in printed)
    printed = [path for path in printed if not _is_log_or_data(path)]
    named = [*printed, *(path for path in mentioned if not _is_log_or_data(path))]
    return NamedFiles(printed, named, bool(_OPENS_A_FILE.search(written, 0, _READ_CHARACTERS)), opens_a_table)


def is_source_name(path: str) -> bool:
    """Whether a highlighter knows the file's language. That includes settings and documents, but not .txt."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return name in _source_names() or ("." in name and f"*.{name.rpartition('.')[2]}" in _source_names())


@functools.cache
def _source_names() -> frozenset[str]:
    from pygments.lexers import get_all_lexers

    return frozenset(name for _, _, names, _ in get_all_lexers(plugins=False) for name in names) - {"*.txt"}


def _is_log_or_data(path: str) -> bool:
    return bool(_LOG_OR_DATA.search(path[-_LONGEST_PATH:].replace("\\", "/")))


def _strings(values: Iterable[object]) -> list[str]:
    """The strings among the values, and those in lists."""
    return [
        each for value in values for each in exact_json.as_list(value) or [value] if isinstance(each, str)
    ]
