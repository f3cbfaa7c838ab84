"""Keeps one MCP session's streams and tasks from another's, where the server does not. This blocks."""

from collections.abc import Sequence
from typing import Any

from interceptors.policy.handles import Handle, Handles
from interceptors.policy.model import Policy
from interceptors.wire import exact_json, sse
from interceptors.wire.exact_json import as_list, as_object, as_text
from interceptors.wire.keys import key
from interceptors.wire.rpc import Rpc
from storage.store import Store
from storage.text import to_bytes, to_text

_RELATED_TASK = "io.modelcontextprotocol/related-task"


class Separation:
    def __init__(self, store: Store, policy: Policy, caller: str, upstream: str, session: str) -> None:
        self._handles = Handles(store, policy, caller, upstream, session)
        self._of_any_session = Handles(store, policy, caller, upstream)
        self._session = session
        self._tag = f"{key('request ids', session).hex()[:16]}:"
        self._is_resumable = False

    def check(self, last_events: Sequence[str], messages: Sequence[Rpc]) -> None:
        """Raises ProxyError."""
        for name in last_events:
            self._handles.require(Handle.EVENT, name)
        for task in (task for message in messages if message.id for task in _tasks_named_by(message)):
            self._handles.require(Handle.TASK, str(task))
        self._is_resumable = bool(self._session) and self._handles.has(Handle.RESUMABLE, self._session)

    def tagged(self, message: Rpc) -> Rpc:
        """With a request id that no other session uses, if the server keeps events for replay.

        The SDKs file those events under the request's id alone, and every client counts its ids from 0.
        """
        fields, params = message.fields, message.params.fields
        if self._is_resumable and message.id:
            fields = fields | {"id": self._tagged(message.id)}
        elif self._is_resumable and message.method == "notifications/cancelled" and "requestId" in params:
            named = params | {"requestId": self._tagged(params["requestId"])}
            fields = fields | {"params": exact_json.join_members(named)}
        return message if fields is message.fields else message.with_fields(fields)

    def admits(self, event: sse.Event, *, is_replay: bool) -> bool:
        """Makes the event's id this session's, unless the event went to another caller before."""
        is_own = not event.data or self._of_any_session.claim(Handle.EVENT_TEXT, to_text(event.raw))
        if is_replay and not is_own:
            return False
        self._handles.receive(Handle.EVENT, [event.id])
        if not self._is_resumable:
            self._handles.receive(Handle.RESUMABLE, [self._session])
            self._is_resumable = True
        return True

    def concerns(self, data: bytes) -> bool:
        """False for most messages, which then need no `edit`."""
        return to_bytes(self._tag) in data or b'"taskId"' in data

    def edit(self, data: bytes) -> bytes:
        """A server's message or batch as the client is to have it. Empty if it is all about others' tasks."""
        try:
            if not data.lstrip().startswith(b"["):
                return self._edit(data)
            return exact_json.join_items([*filter(None, map(self._edit, exact_json.items(data)))])
        except ValueError:
            return data

    def _edit(self, raw: bytes) -> bytes:
        message, edits = exact_json.members(raw), {}
        request_id = as_text(_peek(message, "id"))
        if request_id.startswith(self._tag):
            edits["id"] = to_bytes(request_id.removeprefix(self._tag))
        if as_text(_peek(message, "method")).startswith("notifications/tasks"):
            return raw if self._has_task(_peek(message, "params")) else b""
        if b'"taskId"' in message.get("result", b""):
            result = exact_json.members(message["result"])
            # The tasks of 2025 come in a member of their own, and the later extension's as the result itself.
            created = result if _peek(result, "resultType") == "task" else _members(result, "task")
            self._handles.receive(Handle.TASK, [as_text(_peek(created, "taskId"))])
            if "tasks" in result:
                own = [
                    each
                    for each in exact_json.items(result["tasks"])
                    if self._has_task(exact_json.peek(each))
                ]
                edits["result"] = exact_json.join_members(result | {"tasks": exact_json.join_items(own)})
        return exact_json.join_members(message | edits) if edits else raw

    def _has_task(self, task: object) -> bool:
        return self._handles.has(Handle.TASK, as_text(as_object(task).get("taskId")))

    def _tagged(self, request_id: bytes) -> bytes:
        return exact_json.dump(self._tag + to_text(request_id))


def _tasks_named_by(request: Rpc) -> list[object]:
    """A server may read a key in any letter case, or take another of two equal ones, so all count."""
    params = exact_json.pairs(request.fields["params"]) if request.params.fields else ()
    named = [exact_json.peek(value) for name, value in params if name.casefold() == "taskid"]
    named += as_list(as_object(request.params.get("notifications")).get("taskIds"))
    related = as_object(request.meta.get(_RELATED_TASK))
    return [*named, related["taskId"]] if "taskId" in related else named


def _peek(members: dict[str, bytes], name: str) -> Any:
    return exact_json.peek(members.get(name, b"null"))


def _members(members: dict[str, bytes], name: str) -> dict[str, bytes]:
    return exact_json.members(members[name]) if members.get(name, b"").startswith(b"{") else {}
