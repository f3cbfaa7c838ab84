"""Every target, by the name that the command takes."""

from tests.fuzz import dialects, outputs, wire

TARGETS = {
    "sse": wire.SSE,
    "ranges": wire.RANGES,
    "lineage": wire.LINEAGE,
    "seek_table": wire.SEEK_TABLE,
    "exact_json": wire.EXACT_JSON,
    "envelope": outputs.ENVELOPE,
    "forms": outputs.FORMS,
    "handlers": outputs.HANDLERS,
    "requests": dialects.REQUESTS,
    "replies": dialects.REPLIES,
}
