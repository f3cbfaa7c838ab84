"""YAML as a tool returns it for a query. Every scalar stays as it was written."""

from typing import Any

import yaml

from interceptors.formats.literals import MAX_DEPTH, Bare


def read_yaml(text: str) -> Any:
    """The one document, or None. Tags would be lost, and aliases can multiply, so both are refused."""
    documents: list[Any] = []
    open_values: list[list[Any]] = [documents]
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            is_refused = isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None)
            if is_refused or len(open_values) > MAX_DEPTH:
                return None
            if isinstance(event, yaml.CollectionStartEvent):
                open_values.append([])
            elif isinstance(event, yaml.ScalarEvent):
                is_bare = not event.style and not {" ", "|", "\n"} & set(event.value)
                open_values[-1].append(Bare(event.value or "null") if is_bare else event.value)
            elif isinstance(event, yaml.CollectionEndEvent):
                items = open_values.pop()
                open_values[-1].append(_mapping(items) if isinstance(event, yaml.MappingEndEvent) else items)
    except (yaml.YAMLError, ValueError):
        return None
    return documents[0] if len(documents) == 1 else None


def _mapping(items: list[Any]) -> dict[str, Any]:
    members = {str(name): value for name, value in zip(items[::2], items[1::2], strict=True)}
    if 2 * len(members) < len(items):
        raise ValueError("a key is repeated, so this is other text that only looks like YAML")
    return members
