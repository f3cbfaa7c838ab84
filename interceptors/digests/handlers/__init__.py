"""The registry. Order matters: the first format that applies wins, and earlier rules beat later ones."""

import re

from interceptors.digests.document import Document
from interceptors.digests.handlers import (
    ci,
    compilers,
    csv_table,
    diff,
    installs,
    json_data,
    research,
    search_hits,
    session_search,
    snapshot,
    stack_traces,
    test_runners,
    web_page,
)
from interceptors.digests.handlers.base import FormatHandler, LogHandler
from interceptors.digests.scanner import Scanner

HANDLERS: tuple[FormatHandler | LogHandler, ...] = (
    session_search.HANDLER,
    snapshot.HANDLER,
    diff.HANDLER,
    search_hits.HANDLER,
    web_page.HANDLER,
    json_data.HANDLER,
    csv_table.HANDLER,
    *ci.HANDLERS,
    *test_runners.HANDLERS,
    *compilers.HANDLERS,
    *installs.HANDLERS,
    *research.HANDLERS,
    *stack_traces.HANDLERS,
)

_LOG_HANDLERS = {handler.name: handler for handler in HANDLERS if isinstance(handler, LogHandler)}
_SIGNS = Scanner(
    {name: [re.escape(sign) for sign in handler.signs] for name, handler in _LOG_HANDLERS.items()}
)


def format_handler(document: Document) -> FormatHandler | None:
    return next(
        (each for each in HANDLERS if isinstance(each, FormatHandler) and each.applies(document)), None
    )


def log_handlers(document: Document) -> list[LogHandler]:
    found = _SIGNS.found_in(document.text)
    return [handler for name, handler in _LOG_HANDLERS.items() if name in found]
