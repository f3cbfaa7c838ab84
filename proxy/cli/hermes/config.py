"""Hermes's config.yaml: read as Hermes reads it, and edited with its comments and layout kept."""

import copy
import io
import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter

Edits = Mapping[str, Any]
"""New values by dotted key. None removes a key, and its section if nothing else is in it."""

_SECTIONS = ("tool_output", "plugins")
# A mapping's indent, a list item's, and its dash's.
_INDENTS = ((2, 2, 0), (2, 4, 2), (4, 2, 0), (4, 4, 2), (4, 6, 4))


class ConfigError(Exception):
    """It quotes nothing from the file, which holds keys."""


class Config:
    def __init__(self, path: Path) -> None:
        """Raises ConfigError. A missing file reads as an empty one."""
        self.path = path
        self.exists = True
        try:
            self.text = path.read_bytes().decode()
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
        shapes: dict[str, Any] = dict.fromkeys(_SECTIONS, dict) | {"model": (dict, str)}
        for key, shape in (shapes | {"plugins.enabled": list, "plugins.disabled": list}).items():
            if self.get(key) is not None and not isinstance(self.get(key), shape):
                raise ConfigError(
                    f"can't read {path}: {key} is not a {'list' if shape is list else 'mapping'}"
                )

    def get(self, key: str) -> Any:
        value: Any = self.values
        for part in key.split("."):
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
            text = _with_comments_of(source, _dump(style, document))
            expected = copy.deepcopy(self.values)
            _apply(expected, edits)
            if yaml.safe_load(text) != expected:
                raise ValueError
        except (YAMLError, yaml.YAMLError, ValueError, KeyError) as error:
            reason = f"it has a repeated key, or YAML that would not survive an edit{_place(error)}"
            raise ConfigError(f"can't edit {self.path}: {reason}") from None
        return text.replace("\n", "\r\n") if "\r\n" in self.text else text


def _place(error: Exception) -> str:
    mark = getattr(error, "problem_mark", None)
    return f" (line {mark.line + 1})" if mark else ""


def _apply(document: dict[str, Any], edits: Edits) -> None:
    for key, value in edits.items():
        name, _, field = key.partition(".")
        if not field:
            document[name] = value
            continue
        if not isinstance(document.get(name), dict):
            document[name] = {}
        section = document[name]
        if value is None:
            section.pop(field, None)
            if not section:
                del document[name]
        elif isinstance(value, list) and isinstance(section.get(field), list):
            _become(section[field], value)
        elif field not in section and isinstance(section, CommentedMap):
            section.insert(0, field, value)  # at the end it would land under the next section's heading
        else:
            section[field] = value


def _become(items: list[Any], wanted: list[Any]) -> None:
    """In place, since the comments belong to the list."""
    for at in reversed(range(len(items))):
        if items[at] not in wanted:
            del items[at]
    for at, item in enumerate(wanted):
        if item not in items:
            items.insert(at, item)


def _style_of(source: str) -> YAML:
    """The layout that writes the most lines back as they were."""
    lines, best, fewest = Counter(source.splitlines()), YAML(), None
    for (mapping, sequence, offset), null in itertools.product(_INDENTS, ("null", "")):
        style = YAML()
        style.preserve_quotes, style.width = True, 2**20
        style.explicit_start = "---" in lines
        style.indent(mapping=mapping, sequence=sequence, offset=offset)
        style.Representer = _writing_null_as(null)
        changed = (lines - Counter(_dump(style, style.load(source) or {}).splitlines())).total()
        if fewest is None or changed < fewest:
            best, fewest = style, changed
        if not changed:
            break
    return best


def _writing_null_as(word: str) -> type[RoundTripRepresenter]:
    class Representer(RoundTripRepresenter):
        pass

    Representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", word))
    return Representer


def _dump(style: YAML, document: object) -> str:
    stream = io.StringIO()
    style.dump(document, stream)
    return stream.getvalue()


def _with_comments_of(source: str, text: str) -> str:
    """A comment is held by the key before it, and would be lost with that key."""
    kept = {line.strip() for line in text.splitlines()}
    lost = [line for line in map(str.strip, source.splitlines()) if line[:1] == "#" and line not in kept]
    return text + "".join(f"{line}\n" for line in lost)
