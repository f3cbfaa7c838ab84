"""Capture: a forward proxy for programs whose upstream's URL is built in.

mitmproxy only opens TLS and hands each request to the server as a /to/NAME call. It never contacts an
upstream, and decides nothing about one. It is an optional extra, so this module imports none of it.
"""

import importlib.util
import sys


def lacking() -> str | None:
    """What to install, in one line, if capture can't run here."""
    command = "`uv tool install --force --python 3.12 '.[capture]'` in Toolweir's checkout"
    if sys.version_info < (3, 12):
        return f"--capture-port needs Python 3.12 or later and the extra `capture`: run {command}"
    if importlib.util.find_spec("mitmproxy") is None:
        return f"--capture-port needs mitmproxy, from the extra `capture`: run {command}"
    return None
