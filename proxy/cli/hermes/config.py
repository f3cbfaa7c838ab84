"""Hermes's config.yaml: read as Hermes reads it, and edited with its comments and layout kept."""

import copy
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter
from ruamel.yaml.util import load_yaml_guess_indent

Edits = Mapping[str, Any]
"""New values by dotted key, in which a number is a place in a list. See `dotted` for other names.

None removes a key, and its section if nothing else is in it.
"""

ENABLED, DISABLED = "plugins.enabled", "plugins.disabled"
ENGINE, BUILT_IN_ENGINE = "context.engine", "compressor"
_SHAPES: dict[str, Any] = {
    "tool_output": dict,
    "plugins": dict,
    "context": dict,
    "auxiliary": dict,
    "model": (dict, str),
    ENABLED: list,
    DISABLED: list,
}


class ConfigError(Exception):
    """Its message quotes nothing from the file, which holds keys."""


class Config:
    def __init__(self, path: Path, text: str | None = None) -> None:
        """Raises ConfigError. A missing file reads as an empty one. `text` stands in for the file's."""
        self.path = path
        self.exists = True
        try:
            self.text = path.read_bytes().decode() if text is None else text
        except FileNotFoundError:
            self.text, self.exists = "", False
        except OSError as error:
            raise ConfigError(f"can't read {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"can't read {path}: it is not UTF-8 text") from None
        try:
            loaded = yaml.safe_load(self.text)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise ConfigError(f"can't read {path}: it is not valid YAML{_place(error)}") from None
        self.values: dict[str, Any] = {} if loaded is None else loaded
        if not isinstance(self.values, dict):
            raise ConfigError(f"can't read {path}: it is not a mapping of settings")
        for key, shape in _SHAPES.items():
            if self.get(key) is not None and not isinstance(self.get(key), shape):
                kind = "list" if shape is list else "mapping"
                raise ConfigError(f"can't read {path}: {key} is not a {kind}")
        self.enabled_plugins: list[Any] = self.get(ENABLED) or []
        self.disabled_plugins: list[Any] = self.get(DISABLED) or []
        self.engine = str(self.get(ENGINE) or BUILT_IN_ENGINE)

    def get(self, key: str) -> Any:
        value: Any = self.values
        for part in _parts(key):
            if isinstance(value, list):
                value = {str(index): item for index, item in enumerate(value)}
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def edited(self, edits: Edits) -> str:
        """Raises ConfigError rather than change the meaning of anything else."""
        if not edits:
            return self.text
        source = self.text.replace("\r\n", "\n")
        try:
            style = _style_of(source)
            document = style.load(source) or CommentedMap()
            _apply(document, edits)
            style.dump(document, stream := io.StringIO())
            text = _with_comments_of(source, stream.getvalue())
            expected = copy.deepcopy(self.values)
            _apply(expected, edits)
            if yaml.safe_load(text) != expected:
                cause = "an edit would also change another setting, as through a YAML anchor"
                raise ConfigError(f"can't edit {self.path}: {cause}. Write out what `*` or `<<` shares")
        except (YAMLError, yaml.YAMLError, ValueError, KeyError) as error:
            reason = f"it has a repeated key, or YAML that would not survive an edit{_place(error)}"
            raise ConfigError(f"can't edit {self.path}: {reason}") from None
        return text.replace("\n", "\r\n") if "\r\n" in self.text else text


def dotted(name: object) -> str:
    """A name of the user's as one part of a key, though it may have dots of its own."""
    return str(name).replace(".", r"\.")


def _parts(key: str) -> list[str]:
    return [part.replace(r"\.", ".") for part in re.split(r"(?<!\\)\.", key)]


def _place(error: Exception) -> str:
    mark = getattr(error, "problem_mark", None)
    return f" (line {mark.line + 1})" if mark else ""


def _apply(document: dict[str, Any], edits: Edits) -> None:
    for key, value in edits.items():
        _set(document, _parts(key), value)


def _set(holder: Any, path: list[str], value: Any, *, is_top: bool = True) -> None:
    name, *rest = path
    if isinstance(holder, list):
        _set(holder[int(name)], rest, value, is_top=False)
    elif rest:
        if not isinstance(holder.get(name), dict | list):
            holder[name] = {}
        _set(holder[name], rest, value, is_top=False)
        if not holder[name]:
            del holder[name]
    elif value is None:
        holder.pop(name, None)
    elif isinstance(value, list) and isinstance(holder.get(name), list):
        _become(holder[name], value)
    elif name not in holder and isinstance(holder, CommentedMap) and not is_top:
        holder.insert(0, name, value)  # at the end it would land under the next section's heading
    else:
        holder[name] = value


def _become(items: list[Any], wanted: list[Any]) -> None:
    """Edits the list in place, since ruamel keeps the comments on the list object."""
    for at in reversed(range(len(items))):
        if items[at] not in wanted:
            del items[at]
    for at, item in enumerate(wanted):
        if item not in items:
            items.insert(at, item)


class _Representer(RoundTripRepresenter):
    """Hermes writes `null` where ruamel would write nothing."""


_Representer.add_representer(type(None), SafeRepresenter.represent_none)


def _style_of(source: str) -> YAML:
    style = YAML()
    _, indent, dash_offset = load_yaml_guess_indent(source)
    indent, dash_offset = indent or 2, dash_offset or 0
    style.indent(mapping=dash_offset or indent, sequence=indent, offset=dash_offset)
    style.preserve_quotes, style.width, style.Representer = True, 2**20, _Representer
    style.explicit_start = "---" in source.splitlines()
    return style


def _with_comments_of(source: str, text: str) -> str:
    """Appends the comments that an edit dropped. ruamel ties each to the key before it."""
    kept = {line.strip() for line in text.splitlines()}
    lost = [line for line in map(str.strip, source.splitlines()) if line[:1] == "#" and line not in kept]
    return text + "".join(f"{line}\n" for line in lost)
