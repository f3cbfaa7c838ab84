"""The retrieval tools over MCP, on our own server and beside a relay's. They use storage, so they block."""

import time
from typing import Any

from interceptors.dialects.base import ToolCall, ToolDefinition
from interceptors.outputs.shortener import handlers_of
from interceptors.outputs.tally import Interval, Retrieval, Tally
from interceptors.retrieval.tools import Retriever
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count
from interceptors.wire.rpc import Rpc
from storage.store import Store
from storage.text import to_bytes

LIST = ToolDefinition(
    "artifact_list",
    "List the tool outputs that toolweir has stored, newest first.",
    {"type": "object", "properties": {"offset": {"type": "integer", "description": "How many to skip."}}},
)
_PAGE = 20
_READ_ONLY = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}


def describe(tool: ToolDefinition) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters,
        "annotations": _READ_ONLY,
    }


def retrieve(request: Rpc, store: Store, grantee: str | None, tally: Tally, *, flag_errors: bool) -> bytes:
    started = time.time()
    answer = Retriever(store.artifacts, grantee).answer(ToolCall("", request.name, request.arguments))
    interval = Interval(started, time.time())
    tally.retrievals.append(Retrieval(request.name, "", answer.outcome, answer.artifact_id, interval))
    tally.retrieved_bytes += len(to_bytes(request.arguments + answer.text))
    if answer.artifact_id and not store.ledger.problem:
        tally.handlers |= handlers_of(store, answer.artifact_id)
    return _text_reply(request, answer.text, failed=flag_errors and answer.outcome != "ok")


def list_artifacts(request: Rpc, store: Store, grantee: str | None) -> bytes:
    offset = as_count(exact_json.load_object(to_bytes(request.arguments)).get("offset"))
    page = store.catalogue.newest(grantee, _PAGE + 1, offset)
    lines = [f"[toolweir] Stored outputs, newest first{': none' * (not page)}."]
    lines += [
        f"{each.id}: {each.lines:,} lines, from {' '.join(f'{each.tool} {each.arguments}'.split())[:160]}"
        for each in page[:_PAGE]
    ]
    lines += [f"[toolweir] For more, call {LIST.name}(offset={offset + _PAGE})."] * (len(page) > _PAGE)
    return _text_reply(request, "\n".join(lines), failed=False)


def _text_reply(request: Rpc, text: str, *, failed: bool) -> bytes:
    return request.reply({"content": [{"type": "text", "text": text}], "isError": failed})
