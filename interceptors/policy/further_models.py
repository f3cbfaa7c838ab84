"""The models that a request would have a server call besides its own: fallbacks, advisors and the like.

APIs keep adding such fields, so this goes by what they are called, wherever they stand.
"""

import json
import re
from collections.abc import Iterator, Mapping

_NAMES_MODELS = re.compile(r"(?:.*_)?(?:models?|fallbacks)", re.IGNORECASE | re.DOTALL)
_MAY_NAME_ONE = re.compile(rb"model|fallbacks|\\u", re.IGNORECASE)
# These hold the dialogue, a schema or a client's own labels, which may well speak of a model.
_CONTENT = frozenset([
    "messages", "input", "system", "prompt", "metadata", "client_metadata", "schema", "input_schema",
    "input_examples", "properties", "$defs", "default", "examples",
])  # fmt: skip


class _Members(list[tuple[str, object]]):
    """An object with every key that it was sent with, since servers differ on which of two counts."""


def further_models(fields: Mapping[str, bytes]) -> list[str]:
    """Raises ValueError or RecursionError."""
    found: list[str] = []
    for name, raw in fields.items():
        names_models = bool(_NAMES_MODELS.fullmatch(name))
        if name not in _CONTENT and (names_models or _MAY_NAME_ONE.search(raw)):
            found += _named_in(json.loads(bytes(raw), object_pairs_hook=_Members), is_a_name=names_models)
    return found


def _named_in(value: object, *, is_a_name: bool) -> Iterator[str]:
    if isinstance(value, _Members):
        for name, member in value:
            if name not in _CONTENT:
                # LiteLLM also maps each model to a list of its fallbacks.
                names_models = _NAMES_MODELS.fullmatch(name) or (is_a_name and type(member) is list)
                yield from _named_in(member, is_a_name=bool(names_models))
    elif isinstance(value, list):
        for item in value:
            yield from _named_in(item, is_a_name=is_a_name)
    elif is_a_name and isinstance(value, str) and value:
        yield value
