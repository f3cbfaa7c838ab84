"""YAML as plain values, with the line of each key.

Every scalar stays text, and the schema says what it means. So `no`, `3.10` and `0123` are what was typed.
"""

import contextlib
import json
import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from proxy.config.findings import Finding, Key, PolicyError, shown

MAX_BYTES = 4 * 2**20
_MAX_VALUES, _MAX_DEPTH = 500_000, 30
_STANDARD_TAG = "tag:yaml.org,2002:"
_JSON_LITERAL = re.compile(r"true|false|-?\d{1,18}(?:\.\d+)?")
_QUOTATION = re.compile(r""" ?(?:'[^']*\w[^']*'|"[^"]*\w[^"]*")""")
# Pasted from a web page or a word processor, these look right and would become part of a name or a key.
_LOOK_ALIKES = re.compile("^[\u00a0\u200b\ufeff“”‘’]|[\u00a0\u200b\ufeff“”‘’]$")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        cause = (error.strerror or "unknown cause").lower()
        raise PolicyError([Finding(str(path), None, (), f"it can't be read: {cause}")]) from error


class PolicyDocument:
    def __init__(self, file: str, data: bytes) -> None:
        """Raises PolicyError."""
        self.file = file
        self._lines: dict[Key, int] = {}
        self._count = 0
        if len(data) > MAX_BYTES:
            self._fail(None, f"it is larger than {MAX_BYTES // 2**20} MiB")
        try:
            root = yaml.compose(data, yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            self._fail(*_explain(error, data))
        if root is None:
            self._fail(None, "it is empty. `toolweir policy init` writes one to start from")
        self.value = self._convert(root, ())

    def line(self, key: Key) -> int | None:
        """The key's line, or else that of the nearest key that encloses it."""
        return next((self._lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self._lines), None)

    def finding(self, key: Key, message: str, severity: str = "error") -> Finding:
        return Finding(self.file, self.line(key) or 1, key, message, severity)

    def error(self, key: Key, message: str) -> PolicyError:
        return PolicyError([self.finding(key, message)])

    def _fail(self, line: int | None, message: str, key: Key = ()) -> NoReturn:
        raise PolicyError([Finding(self.file, line, key, message)]) from None

    def _convert(self, node: yaml.Node, key: Key) -> Any:
        line = node.start_mark.line + 1
        self._count += 1
        if self._count > _MAX_VALUES or len(key) > _MAX_DEPTH:
            self._fail(line, "the file nests too deeply, or its aliases repeat without end")
        if not node.tag.startswith(_STANDARD_TAG):
            self._fail(line, "a value that begins with ! must be in quotes", key)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            self._lines |= {(*key, n): item.start_mark.line + 1 for n, item in enumerate(node.value)}
            return [self._convert(item, (*key, n)) for n, item in enumerate(node.value)]
        if _LOOK_ALIKES.search(node.value):
            self._fail(line, "this line has a curly quote or an invisible space; retype it with plain ones")
        if key[:1] == ("models",) and key[2:3] == ("fields",) and not getattr(node, "style", None):
            # These go upstream as JSON, so no schema of ours says which are numbers or flags.
            with contextlib.suppress(ValueError):
                if _JSON_LITERAL.fullmatch(node.value):
                    return json.loads(node.value)
        return None if node.tag == f"{_STANDARD_TAG}null" else node.value

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for name_node, value_node in node.value:
            line = name_node.start_mark.line + 1
            if not isinstance(name_node, yaml.ScalarNode):
                self._fail(line, "a key must be a plain name", key)
            self._convert(name_node, key)  # for its checks
            name = name_node.value
            if name in lines:
                self._fail(line, f"it is also on line {lines[name]}; keep one", (*key, shown(name)))
            lines[name] = self._lines[*key, name] = line
            value = self._convert(value_node, (*key, name))
            if name_node.tag != f"{_STANDARD_TAG}merge":
                own[name] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    self._fail(line, "<< must name a mapping", key)
                merged = base | merged
        return merged | own


def _explain(error: Exception, data: bytes) -> tuple[int | None, str]:
    """PyYAML's own message quotes the line, secrets and all."""
    if isinstance(error, yaml.reader.ReaderError):
        if error.encoding != "unicode":
            return data.count(b"\n", 0, error.position) + 1, "this line is not UTF-8; save the file as UTF-8"
        line_breaks = data.decode(errors="replace").count("\n", 0, error.position)
        return line_breaks + 1, "this line has a control character; remove it, and save the file as UTF-8"
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return None, "it nests too deeply to be read"
    mark = error.problem_mark
    text = mark.buffer or ""
    line = [*text.splitlines(), "", ""][mark.line]
    if "\t" in line[: mark.column + 1]:
        return mark.line + 1, "this line has a tab; YAML needs spaces"
    if "\u00a0" in "".join(text.splitlines()[max(mark.line - 1, 0) : mark.line + 1]):
        return mark.line + 1, "this line or the one before has a no-break space; retype it with plain ones"
    if line[max(mark.column - 1, 0) :].startswith("${"):
        return mark.line + 1, 'inside { } or [ ], a variable needs quotes: "${NAME}"'
    if "alias" in f"{error.context} {error.problem}":
        return mark.line + 1, "a value that begins with * must be in quotes, unless it names an anchor"
    start = error.context_mark.line + 1 if error.context_mark else mark.line + 1
    since = f" from line {start} on" if start <= mark.line else ""
    return (
        mark.line + 1,
        f"not valid YAML: {_problem(error)}; check the indentation, quotes and brackets{since}",
    )


def _problem(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own words quote the file, which may hold a key."""
    problem, context = error.problem or "", error.context or ""
    if "<stream end>" in problem or "end of stream" in problem:
        return "the file ends before a bracket or a quote is closed"
    if context.startswith("while parsing a flow"):
        return "a comma or a closing bracket is missing"
    if problem.startswith("expected"):
        return "this does not fit with what stands before it"
    return _QUOTATION.sub("", problem)
