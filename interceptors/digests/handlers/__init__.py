"""The registry.

Order matters: the first text handler that applies wins, and earlier rules beat later ones.
"""

import re

from interceptors.digests.document import Document
from interceptors.digests.handlers import (
    ci,
    compilers,
    installs,
    research,
    session_search,
    snapshot,
    stack_traces,
    test_runners,
    web_page,
)
from interceptors.digests.handlers.base import LogHandler, TextHandler
from interceptors.digests.scanner import Scanner

TEXT_HANDLERS = (session_search.HANDLER, snapshot.HANDLER, web_page.HANDLER)
LOG_HANDLERS = (
    *ci.HANDLERS,
    *test_runners.HANDLERS,
    *compilers.HANDLERS,
    *installs.HANDLERS,
    *research.HANDLERS,
    *stack_traces.HANDLERS,
)

_SIGNS = Scanner({handler.name: [re.escape(sign) for sign in handler.signs] for handler in LOG_HANDLERS})


def text_handler(document: Document) -> TextHandler:
    return next(handler for handler in TEXT_HANDLERS if handler.applies(document.source))


def log_handlers(document: Document) -> list[LogHandler]:
    found = _SIGNS.found_in(document.text)
    return [handler for handler in LOG_HANDLERS if handler.name in found]
