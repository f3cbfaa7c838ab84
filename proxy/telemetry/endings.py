"""How a request ended: what it counts as, and why it failed."""

import html
import re

from interceptors.dialects import reading
from interceptors.policy import discovery
from interceptors.policy.operations import Operation
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import DenialError
from proxy.core import credentials
from proxy.core.account import Account, Outcome
from proxy.core.policy_masking import PolicyMasker
from storage.tables.calls import TEXT_CHARACTERS
from storage.tables.records import Category

# Masking comes before the shorter cut, which must not leave half of a secret.
_READ_CHARACTERS = 8000
_MARKUP = re.compile(r"<(style|script)\b.*?(?:</\1>|\Z)|<[^<>]{0,500}>", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"(://[^\s?\"']{1,500}\?)[^\s\"']+")


def category_of(account: Account) -> Category:
    ending = account.ending
    if account.work.warm_up:
        return Category.WARM_UP
    if isinstance(ending.error, DenialError):
        return Category.DENIED
    if _is_a_probe(account):
        return Category.PROBE
    return Category(ending.outcome) if ending.outcome in (Outcome.OK, Outcome.CANCELLED) else Category.FAILED


def error_of(account: Account) -> str:
    """On one line. Servers quote the key that they refuse, which may be the client's own."""
    ending, call = account.ending, account.call
    if ending.error and ending.error.status < 500:  # Only our errors about an upstream can quote it.
        return call.keyless(ending.error.message)
    if not (text := ending.error.message if ending.error else ending.said and _message_in(ending.said)):
        return ""
    text = credentials.masked(call.keyless(_ends_of(text, _READ_CHARACTERS)), call.presented_key)
    text = _QUERY.sub(r"\1[masked]", PolicyMasker(call.policy).text(text))
    return _ends_of(" ".join(text.split()), TEXT_CHARACTERS)


def _ends_of(text: str, most: int) -> str:
    """A traceback has its cause at the end."""
    half = (most - len(" … ")) // 2
    return text if len(text) <= most else f"{text[:half]} … {text[-half:]}"


def _is_a_probe(account: Account) -> bool:
    method, ask, status = account.call.request.method, account.ask, account.ending.status
    if ask.endpoint.operation is Operation.DISCOVER or account.ending.outcome == "no_websocket":
        return True
    if ask.endpoint.operation is Operation.MCP:
        asks_what = any(each.method == "server/discover" for each in ask.rpcs)
        return asks_what or (method in ("GET", "HEAD") and 400 <= status < 500)
    finds_nothing = (
        method in ("GET", "HEAD") and status in (404, 405) and ask.endpoint.operation is Operation.OTHER
    )
    return finds_nothing or (not ask.upstream and discovery.is_probe(method, account.call.raw_path))


def _message_in(said: bytes) -> str:
    """A body, or the end of a stream."""
    if not (fields := exact_json.load_object(said)):
        _, error = reading.first_error(said, has_events=sse.begins_with_an_event(said), is_all=True)
        if not error and (b"\ndata:" in b"\n" + said or said.startswith(b"{")):
            return ""  # It is the model's output, which no record may hold.
        said = error or said
        fields = exact_json.load_object(said)
    if "choices" in fields and not fields.get("error"):  # Hermes reports a failed turn beside its reply.
        return exact_json.as_text(exact_json.as_object(fields.get("hermes")).get("error"))
    text = next(filter(None, (exact_json.as_text(fields.get(name)) for name in ("message", "detail"))), "")
    faults = map(_without_input, reading.as_objects(fields.get("detail")))
    text = text or "; ".join(filter(None, faults)) or reading.error_message(said).strip('"')
    return html.unescape(_MARKUP.sub(" ", text)) if text.lstrip().startswith("<") else text


def _without_input(fault: reading.Part) -> str:
    """FastAPI's refusal repeats the request, prompt and all."""
    place = ".".join(map(str, exact_json.as_list(fault.get("loc"))))
    return ": ".join(filter(None, (place, exact_json.as_text(fault.get("msg")))))
