"""The names of the two retrieval tools, and how to tell them behind a client's prefix."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

READ = "artifact_read"
SEARCH = "artifact_search"

_RETRIEVAL_TOOL = re.compile(rf"(?:^|[\W_])(?:{READ}|{SEARCH})$")


@dataclass(frozen=True, slots=True)
class ToolNames:
    """What the model must call. A client that declares the tools itself may have given them a prefix."""

    read: str = READ
    search: str = SEARCH


def is_retrieval_tool(name: str) -> bool:
    return bool(_RETRIEVAL_TOOL.search(name))


def declared_names(client_tools: Iterable[str]) -> ToolNames | None:
    for name in filter(is_retrieval_tool, client_tools):
        prefix = name.removesuffix(READ).removesuffix(SEARCH)
        return ToolNames(prefix + READ, prefix + SEARCH)
    return None
