"""One small HTTP request. No redirect is followed, and no failure repeats the URL or a header."""

import contextlib
import http.client
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from interceptors.wire.exact_json import load_object

SECONDS = 5
_MAX_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Probed:
    status: int = 0
    """0 if no response came, and then `failure` says why."""
    failure: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"answers HTTP {self.status}" if self.status else f"can't be reached ({self.failure})"


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def ask(url: str, headers: Mapping[str, str], method: str = "GET", body: bytes | None = None) -> Probed:
    try:
        parts = urlsplit(url)
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        target = (parts.path or "/") + (parts.query and f"?{parts.query}")
        with contextlib.closing(connect(parts.hostname or "", parts.port, timeout=SECONDS)) as connection:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            given = {name.lower(): value for name, value in response.getheaders()}
            # A stream of events may never end.
            data = response.read(_MAX_BYTES) if "json" in given.get("content-type", "") else b""
    except (OSError, ValueError, http.client.HTTPException) as error:
        return Probed(failure=reason(error))
    return Probed(response.status, headers=given, fields=load_object(data))


def reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {SECONDS} s"
    return str(getattr(error, "strerror", None) or type(error).__name__)
