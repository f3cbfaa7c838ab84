"""Asks an agent for the turns of a session, since a chat that names one holds only its newest message."""

from collections.abc import Sequence
from urllib.parse import quote

from interceptors import dialects
from interceptors.dialects.base import Message, Role
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.exact_json import as_object, as_text
from proxy.core.call import Authorised
from proxy.transport.upstream import UpstreamClient


async def fetch_history(client: UpstreamClient, call: Authorised, session: str) -> bytes:
    """Raises ProxyError. The session must be known to be the caller's."""
    path = f"/api/sessions/{quote(session, safe='', errors='replace')}/messages"
    return await client.fetch(call.grant.upstream, path, call.key_for(call.grant))


def messages_in(reply: bytes) -> Sequence[Message]:
    """Raises ProxyError. Hermes stores them as Chat Completions has them, among rows of its own."""
    unreadable = ProxyError(502, "upstream_bad_reply", "Its reply was not a list of messages.")
    if not isinstance(rows := exact_json.load_object(reply).get("data"), list):
        raise unreadable
    spoken = [row for row in rows if as_text(as_object(row).get("role")) in tuple(Role)]
    try:
        return (
            dialects.FALLBACK.parse_request({"messages": exact_json.dump(spoken)}).messages if spoken else []
        )
    except (ValueError, RecursionError) as error:
        raise unreadable from error
