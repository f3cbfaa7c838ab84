"""Claude Code's transcript: a tree of rows, with one for each block of a reply."""

from collections.abc import Sequence

from interceptors.dialects.base import Role
from interceptors.dialects.request import is_signed
from interceptors.wire.exact_json import as_list, as_object, as_text
from proxy.cli.audit.files import Row, live_branch
from proxy.cli.audit.transcript import Step, Transcript, texts_in

_OPENING_BYTES = 50_000


def is_own(row: Row) -> bool:
    return "parentUuid" in row and isinstance(row.get("uuid"), str)


def read(rows: Sequence[Row]) -> Transcript:
    transcript, rows = Transcript("Claude Code", _OPENING_BYTES), _nodes(rows)
    branch = live_branch(rows, "uuid", lambda row: row.get("logicalParentUuid") or row["parentUuid"])
    # Calls that were made together, and their results, hang off the branch.
    live, live_replies = {row["uuid"] for row in branch}, {*map(_reply_of, branch)}
    replies: dict[str, Step] = {}
    for row in rows:
        message = as_object(row.get("message"))
        blocks = [*map(as_object, as_list(message.get("content")))]
        if row.get("type") == "assistant":
            if (name := _reply_of(row)) in live_replies and not row.get("isApiErrorMessage"):
                reply = replies[name] = replies.get(name) or transcript.add(Role.ASSISTANT, "")
                reply.text += "".join(texts_in(message.get("content")))
                transcript.is_signed |= is_signed(message)
                for call in (block for block in blocks if block.get("type") == "tool_use"):
                    transcript.add_call(reply, call.get("id"), call.get("name"), call.get("input"))
            continue
        for result in (block for block in blocks if block.get("type") == "tool_result"):
            transcript.add_result(result.get("tool_use_id"), result.get("content"))
        if row["uuid"] in live and not row.get("isCompactSummary"):
            transcript.add(Role.SYSTEM if row.get("isMeta") else Role.USER, message.get("content"))
            for reminder in as_list(row.get("rendered")):
                transcript.add(Role.SYSTEM, as_object(reminder).get("content"))
    return transcript


def _nodes(rows: Sequence[Row]) -> list[Row]:
    """Each once. A subagent's rows count only in a file of their own."""
    nodes: dict[str, Row] = {}
    for row in filter(is_own, rows):
        nodes.setdefault(row["uuid"], row)
    return [row for row in nodes.values() if not row.get("isSidechain")] or [*nodes.values()]


def _reply_of(row: Row) -> str:
    return as_text(as_object(row.get("message")).get("id")) or as_text(row["uuid"])
