"""A relay's messages on their way to one caller.

A result is told by its shape as well as by its request. After a resumption or a restart we may not know the
request, and a hidden tool must not slip through then.
"""

import logging
from collections.abc import Callable

from interceptors.dialects.base import ToolCall
from interceptors.mcp import listing
from interceptors.mcp.results import RelayedResult
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.tally import Tally
from interceptors.policy.authorise import Grant
from interceptors.wire import exact_json, rpc
from interceptors.wire.errors import ProxyError
from interceptors.wire.rpc import Rpc, Unanswered

log = logging.getLogger(__name__)

_RESULT_KEYS = frozenset(["content", "contents", "structuredContent"])


class Replies:
    def __init__(
        self,
        grant: Grant,
        shortener: Shortener,
        tally: Tally,
        unanswered: Unanswered,
        earlier: Callable[[str], ToolCall | None],
    ) -> None:
        """`earlier` finds a request of this session that another call carried, by its id."""
        self._grant = grant
        self._shortener = shortener
        self._untouched = min(each.largest_untouched for each in shortener.settings.for_each_tool)
        self._tally = tally
        self._unanswered = unanswered
        self._earlier = earlier

    def may_block(self, data: bytes) -> bool:
        """False for most messages, which then cost no thread."""
        return len(data) > self._untouched or b'"tools"' in data or b"\\u00" in data

    def edit(self, data: bytes) -> bytes:
        """One message or a batch. Raises ProxyError if it can't be read and might name a hidden tool."""
        try:
            if not data.lstrip().startswith(b"["):
                return self._edit(data)
            messages = exact_json.items(data)
            edited = [self._edit(message) for message in messages]
            return data if edited == messages else exact_json.join_items(edited)
        except ValueError:
            if self._grant.route.hides_tools:
                raise unreadable(self._grant) from None
            return data

    def _edit(self, raw: bytes) -> bytes:
        message = exact_json.members(raw)
        if "result" not in message and "error" not in message:
            return raw
        request_id = rpc.id_key(message.get("id", b"null"))
        request = self._unanswered.requests.get(request_id)
        result = {} if message.get("result", b"null") == b"null" else exact_json.members(message["result"])
        edited = result
        if "tools" in result:
            shortener = self._shortener
            hints = listing.ReadOnlyHints(shortener.store, shortener.caller, self._grant.upstream.name)
            edited = listing.edit_list(result, self._grant, hints, digesting=shortener.settings.mode.digests)
        elif len(raw) > self._untouched and not _RESULT_KEYS.isdisjoint(result):
            edited = self._shortened(result, call_of(request) if request else self._earlier(request_id))
        self._unanswered.requests.pop(request_id, None)
        self._note_failure(message, result)
        # Written afresh, a list has no second "tools" key that only the client would read.
        lists = "tools" in result or (request and request.method == "tools/list")
        if edited is result and not (lists and result and self._grant.route.hides_tools):
            return raw
        return exact_json.join_members(message | {"result": exact_json.join_members(edited)})

    def _shortened(self, result: dict[str, bytes], call: ToolCall | None) -> dict[str, bytes]:
        if result.get("resultType", b'"complete"') != b'"complete"':
            return result
        call = call or ToolCall("", self._grant.upstream.name, "")
        try:
            shortened = RelayedResult(call, self._shortener, self._tally).shorten(result)
        except Exception as error:
            log.warning("a relayed result goes whole, since shortening it failed (%s)", type(error).__name__)
            return result
        return result if shortened is result else rpc.made_private(shortened)

    def _note_failure(self, message: dict[str, bytes], result: dict[str, bytes]) -> None:
        if message.get("error", b"null") != b"null":
            number = exact_json.load_object(message["error"]).get("code")
            self._tally.rpc_failure = str(number) if isinstance(number, int) else "error"
        elif result.get("isError") == b"true":
            self._tally.rpc_failure = "tool_error"


def call_of(request: Rpc) -> ToolCall:
    """A resource is read as if by a tool named after the method."""
    if request.tool is not None:
        return ToolCall("", request.tool, request.arguments)
    return ToolCall("", request.method.replace("/", "_"), exact_json.dump_text({"uri": request.name}))


def unreadable(grant: Grant) -> ProxyError:
    upstream = grant.upstream.label
    message = f"The upstream {upstream} sent a reply that is not MCP, so Toolweir could not edit it."
    return ProxyError(502, "upstream_bad_reply", message)
