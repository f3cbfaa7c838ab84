"""How a request ended: what it counts as, and why it failed."""

import re

from interceptors.dialects import reading
from interceptors.policy import discovery
from interceptors.policy.operations import Operation
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import DenialError
from proxy.core import credentials
from proxy.core.account import Account, Outcome
from proxy.core.masking import Masker
from storage.tables.records import Category

# Masking comes before the ledger's shorter cut, which must not leave half of a secret.
_READ_CHARACTERS = 4000
_MARKUP = re.compile(r"<[^<>]{0,500}>")
_BY_LOOK = Masker("[masked]", (), ())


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
    if ending.error:
        return call.keyless(ending.error.message)
    text = _message_in(ending.said)[:_READ_CHARACTERS] if ending.said else ""
    return " ".join(_BY_LOOK.text(credentials.masked(call.keyless(text), call.presented_key)).split())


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
    text = text or reading.error_message(said).strip('"')
    return _MARKUP.sub(" ", text) if text.lstrip().startswith("<") else text
