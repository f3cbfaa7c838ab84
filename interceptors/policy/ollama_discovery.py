"""Ollama's own descriptions of its models, made into those of the aliases that stand for them."""

import re
from typing import Any

from interceptors.policy.discovery import Offered
from interceptors.wire.exact_json import as_list, as_object, as_text

LIST, SHOW, VERSION = "/api/tags", "/api/show", "/api/version"

_WINDOW_PARAMETER = re.compile(r"^((?:PARAMETER )?num_ctx +)\d+ *$", re.MULTILINE)


def listed(offered: Offered, tags: dict[str, Any]) -> dict[str, Any]:
    """The alias's entry in /api/tags. `tags` is that of its upstream."""
    names = offered.alias.model, f"{offered.alias.model}:latest"
    entry = next(
        (each for each in map(as_object, as_list(tags.get("models"))) if each.get("name") in names), {}
    )
    return shown(offered, entry) | dict.fromkeys(("name", "model"), offered.alias.name)


def shown(offered: Offered, described: dict[str, Any]) -> dict[str, Any]:
    """A client that believed a lower tier's window would summarise before the conversation could climb."""
    window = offered.top.context
    if window is None and offered.top is offered.alias:
        return described
    edited = dict(described)
    for name in {"model_info", "details"} & described.keys():
        facts = as_object(described[name])
        windows = [each for each in facts if each.endswith("context_length")]
        edited[name] = {each: value for each, value in facts.items() if each not in windows}
        edited[name] |= {
            each: window for each in windows if window and each.split(".")[-1] == "context_length"
        }
    for name in {"parameters", "modelfile"} & described.keys():
        edited[name] = _WINDOW_PARAMETER.sub(rf"\g<1>{window}" if window else "", as_text(described[name]))
    return edited
