"""A relay's messages on their way to one caller.

A result is told by its shape as well as by its request. After a resumption or a restart we may not know the
request, and a hidden tool must not slip through then.
"""

import logging
from typing import Protocol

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


class EarlierCalls(Protocol):
    """Those of this session, each under its request's id or its task's."""

    def note(self, name: str, made: ToolCall) -> None: ...

    def recall(self, name: str) -> ToolCall | None: ...


class Replies:
    def __init__(
        self,
        grant: Grant,
        shortener: Shortener,
        tally: Tally,
        unanswered: Unanswered,
        earlier: EarlierCalls,
    ) -> None:
        self._hints = listing.ToolHints(shortener.store, shortener.caller, grant.upstream.name)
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
            return self._notification(raw, message)
        request_id = rpc.id_key(message.get("id", b"null"))
        request = self._unanswered.requests.get(request_id)
        result = {} if message.get("result", b"null") == b"null" else exact_json.members(message["result"])
        edited = result
        if "tools" in result:
            digesting = self._shortener.settings.mode.digests
            edited = listing.edit_list(result, self._grant, self._hints, digesting=digesting)
        elif ("taskId" in result or "task" in result) and _RESULT_KEYS.isdisjoint(result):
            edited = self._task(result, request)
        elif len(raw) > self._untouched and not _RESULT_KEYS.isdisjoint(result):
            of_task = request and self._earlier.recall(_task_name(request.params.get("taskId")))
            edited = self._shortened(
                result, of_task or (call_of(request) if request else self._earlier.recall(request_id))
            )
        self._unanswered.requests.pop(request_id, None)
        self._note_failure(message, result)
        # Written afresh, a list has no second "tools" key that only the client would read.
        lists = "tools" in result or (request and request.method == "tools/list")
        if edited is result and not (lists and result and self._grant.route.hides_tools):
            return raw
        return exact_json.join_members(message | {"result": exact_json.join_members(edited)})

    def _notification(self, raw: bytes, message: dict[str, bytes]) -> bytes:
        """News of a task may bring its result."""
        method = exact_json.as_text(exact_json.peek(message.get("method", b"null")))
        if not method.startswith("notifications/tasks"):
            return raw
        edited = self._task(task := exact_json.members(message.get("params", b"{}")), None)
        return (
            raw
            if edited is task
            else exact_json.join_members(message | {"params": exact_json.join_members(edited)})
        )

    def _task(self, task: dict[str, bytes], request: Rpc | None) -> dict[str, bytes]:
        """A call's result may come later, inside its task, and the policy for its tool still applies."""
        named = exact_json.load_object(task.get("task", b"{}")).get("taskId")
        name = _task_name(named or exact_json.peek(task.get("taskId", b"null")))
        if request and request.tool is not None:
            self._earlier.note(name, call_of(request))
        if len(raw := task.get("result", b"")) <= self._untouched or not raw.startswith(b"{"):
            return task
        shortened = self._shortened(result := exact_json.members(raw), self._earlier.recall(name))
        if shortened is result:
            return task
        return rpc.made_private(task | {"result": exact_json.join_members(shortened)})

    def _shortened(self, result: dict[str, bytes], call: ToolCall | None) -> dict[str, bytes]:
        if result.get("resultType", b'"complete"') != b'"complete"':
            return result
        call = call or ToolCall("", self._grant.upstream.name, "")
        if self._hints.has(call.name, listing.Hint.APP):
            return result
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


def _task_name(task_id: object) -> str:
    return f"task {task_id!r}"


def unreadable(grant: Grant) -> ProxyError:
    upstream = grant.upstream.label
    message = f"The upstream {upstream} sent a reply that is not MCP, so Toolweir could not edit it."
    return ProxyError(502, "upstream_bad_reply", message)
