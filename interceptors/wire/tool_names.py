"""The names of the two retrieval tools, and how to tell them behind a client's prefix."""

import re
from dataclasses import dataclass

READ = "artifact_read"
SEARCH = "artifact_search"
REPLY_CHARACTERS = 16_000
"""The most that either answers with."""

_RETRIEVAL_TOOL = re.compile(rf"(?:^|[\W_])(?:{READ}|{SEARCH})$")


@dataclass(frozen=True, slots=True)
class ToolNames:
    """What the model must call. A client that declares the tools itself may have given them a prefix."""

    read: str = READ
    search: str = SEARCH


def is_retrieval_tool(name: str) -> bool:
    return bool(_RETRIEVAL_TOOL.search(name))
