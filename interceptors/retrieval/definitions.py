"""The retrieval tools as a model sees them. Every word here is in every conversation's prefix."""

from interceptors.dialects.base import ToolDefinition
from interceptors.wire.tool_names import READ, SEARCH

_ID = {"type": "string", "description": "The art_ id in the shortened output."}
_OFFSET = {"type": "integer", "description": "Only to continue a very long line."}
_FIELDS = {
    "type": "array",
    "items": {"type": "string"},
    "description": "For data: read only these columns. Lines then count rows.",
}

DEFINITIONS = (
    ToolDefinition(
        READ,
        "Read lines of a tool output that toolweir shortened. Use it when the excerpts are not enough.",
        {
            "type": "object",
            "properties": {
                "id": _ID,
                "start_line": {"type": "integer"},
                "end_line": {"type": "integer"},
                "offset": _OFFSET,
                "fields": _FIELDS,
            },
            "required": ["id", "start_line", "end_line"],
        },
    ),
    ToolDefinition(
        SEARCH,
        "Find lines in a tool output that toolweir shortened.",
        {
            "type": "object",
            "properties": {
                "id": _ID,
                "pattern": {"type": "string", "description": "A regular expression."},
                "context": {"type": "integer", "description": "Lines to show around each match."},
                "start_line": {"type": "integer"},
                "offset": _OFFSET,
            },
            "required": ["id", "pattern"],
        },
    ),
)
