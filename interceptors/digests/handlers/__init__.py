"""The log handlers, in order: the rules of an earlier one beat those of a later one."""

import re

from interceptors.digests.document import Document
from interceptors.digests.handlers import ci, compilers, installs, research, stack_traces, test_runners
from interceptors.digests.log import Log
from interceptors.digests.scanner import Scanner

LOG_HANDLERS = (
    *ci.HANDLERS,
    *test_runners.HANDLERS,
    *compilers.HANDLERS,
    *installs.HANDLERS,
    *research.HANDLERS,
    *stack_traces.HANDLERS,
)

_SIGNS = Scanner({handler.name: [re.escape(sign) for sign in handler.signs] for handler in LOG_HANDLERS})


def read_log(document: Document) -> Log:
    """With the help of every handler whose signs it holds."""
    found = _SIGNS.found_in(document.text)
    return Log(document, [handler for handler in LOG_HANDLERS if handler.name in found])
