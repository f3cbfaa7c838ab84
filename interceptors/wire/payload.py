"""A request's JSON body as policy reads it, and any reason why the upstream might read it otherwise."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Any

from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_list, as_object, as_text

# Servers differ on which of two equal keys counts, and those written in Go ignore a key's case.
_DECISIVE_KEYS = {
    "model", "models", "name", "messages", "input", "choice", "id", "session_id", "previous_response_id",
    "conversation", "method", "params", "uri", "tools", "fallbacks",
}  # fmt: skip
_CHARSET = re.compile(r'charset\s*\*?=\s*"?([^";\s]*)', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Payload:
    fields: dict[str, bytes] = field(default_factory=dict)
    """The members of a JSON object, each still encoded."""
    batch: list["Payload"] | None = None
    """The items of a JSON array."""
    flaw: str | None = None
    unparsed: bool = False
    """It is not JSON at all."""
    too_deep: bool = False

    def get(self, name: str) -> Any:
        return exact_json.peek(self.fields[name], any_number=False) if name in self.fields else None

    def text(self, name: str) -> str:
        return as_text(self.get(name))

    def task(self, *, of_run: bool) -> str:
        """What an agent is asked to do, found as Hermes finds it."""
        given = self.get("input" if of_run else "messages")
        messages = map(as_object, as_list(given))
        said = [each for each in messages if of_run or each.get("role") in ("user", "assistant")]
        return text_of(said[-1]) if said else as_text(given)


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    parts = (as_text(part) or as_text(as_object(part).get("text")) for part in as_list(content))
    return as_text(content) or "\n".join(parts)


def read_payload(body: bytes | None, content_type: str = "") -> Payload:
    """`body` is None under a content coding that we can't undo."""
    if body is None:
        return Payload(flaw="has a Content-Encoding that Toolweir can't read", unparsed=True)
    if not body:
        return Payload(unparsed=True)
    try:
        body = body.removeprefix(codecs.BOM_UTF8)
        if body[:100].lstrip().startswith(b"["):
            batch = [read_object(item) for item in exact_json.items(body)]
            payload = Payload(batch=batch, flaw=next((item.flaw for item in batch if item.flaw), None))
        else:
            payload = read_object(body)
    except exact_json.TooDeepError:
        return Payload(flaw="is JSON that is nested too deeply", unparsed=True, too_deep=True)
    except ValueError:
        return Payload(flaw="is not a JSON object", unparsed=not _is_json(body))
    charsets = {name.lower() for name in _CHARSET.findall(content_type)}
    if charsets - {"utf-8", "utf8"} or "multipart/" in content_type.lower():
        return Payload(payload.fields, payload.batch, "is labelled as something other than JSON in UTF-8")
    return payload


def _is_json(body: bytes) -> bool:
    try:
        exact_json.peek(body)
    except ValueError:
        return False
    return True


def read_object(raw: bytes) -> Payload:
    """Raises ValueError."""
    pairs = exact_json.pairs(raw)
    seen = set()
    for name, _ in pairs:
        if (folded := name.casefold()) in _DECISIVE_KEYS:
            if folded in seen or folded != name:
                return Payload(dict(pairs), flaw=f'has the key "{folded}" twice, or in other letter case')
            seen.add(folded)
    return Payload(dict(pairs))
