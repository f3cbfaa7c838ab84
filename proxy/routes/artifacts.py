"""/artifacts: reading, searching, listing and ingesting."""

import functools
from collections.abc import Callable
from typing import TypeVar

from aiohttp import hdrs, web

from interceptors.dialects.base import ToolCall
from interceptors.outputs.verdicts import original_of_bytes
from interceptors.retrieval.pages import require_line
from interceptors.wire.errors import ProxyError
from proxy.core import ranges
from proxy.core.call import Identified
from proxy.core.descriptions import describe_artifact, describe_hit
from proxy.core.threads import ThreadPool
from proxy.routes.guard import Access, Guard, grantee, no_such_route
from proxy.routes.paging import ANY_COUNT, listing, number_parameter, offset_listing, page_size
from proxy.transport.bodies import Bodies
from proxy.transport.downstream import abort, json_response
from storage import errors
from storage.artifacts import search
from storage.artifacts.catalogue import Artifact
from storage.store import Store

T = TypeVar("T")
_Choice = tuple[range, range | None, bytes]
"""The bytes of the lines asked for, the part of those that `Range` asks for, and the first batch to send."""

_STATUSES = {
    errors.MalformedIdError: 400,
    errors.PatternError: 400,
    errors.UnknownArtifactError: 404,
    errors.PrunedArtifactError: 410,
    errors.PastTheEndError: 416,
    errors.CorruptArtifactError: 500,
}
_BATCH_BYTES = 2**20
# Tool output is untrusted: a browser must show it as text and run nothing in it.
_TEXT_HEADERS = {
    "Content-Type": "text/plain; charset=utf-8",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cache-Control": "private, no-cache",
    "Accept-Ranges": "bytes",
}
_NO_SUCH_ROUTE = no_such_route(
    "Use GET or POST /artifacts, or GET /artifacts/ID with nothing, /raw, /meta or /search after it."
)


class ArtifactRoutes:
    def __init__(self, store: Store, bodies: Bodies, threads: ThreadPool) -> None:
        self._store = store
        self._bodies = bodies
        self._threads = threads

    def table(self, guard: Guard) -> list[web.RouteDef]:
        return guard.routes(
            Access.CALLER,
            get={
                "/artifacts": self._list,
                "/artifacts/{id}": functools.partial(self._content, raw=False),
                "/artifacts/{id}/raw": functools.partial(self._content, raw=True),
                "/artifacts/{id}/meta": self._meta,
                "/artifacts/{id}/search": self._search,
            },
            post={"/artifacts": self._ingest},
            any={"/artifacts/{rest:.*}": _NO_SUCH_ROUTE},
        )

    async def _list(self, call: Identified) -> web.Response:
        newest = functools.partial(self._stored, self._store.catalogue.newest, grantee(call))
        return await offset_listing(call.request, newest, describe_artifact)

    async def _ingest(self, call: Identified) -> web.Response:
        raw = (await self._bodies.read(call, self._threads)).plain
        if raw is None:
            raise ProxyError(415, "unknown_encoding", "Send the body plain, or as gzip, deflate or zstd.")
        made = ToolCall("", call.request.query.get("tool", ""), "")
        original = await self._threads.run(original_of_bytes, raw, made)
        artifact = await self._stored(self._store.artifacts.put, call.caller.name, original)
        response = json_response(describe_artifact(artifact), 201)
        response.headers[hdrs.LOCATION] = f"/artifacts/{artifact.id}"
        return response

    async def _meta(self, call: Identified) -> web.Response:
        return json_response(describe_artifact(await self._find(call)))

    async def _search(self, call: Identified) -> web.Response:
        request, artifact = call.request, await self._find(call)
        context = number_parameter(request, "context", 0, range(search.MAX_CONTEXT + 1))
        limit = page_size(request)
        line = number_parameter(request, "start_line", 1, ANY_COUNT[1:])
        start = search.Position(line, number_parameter(request, "offset", 0, ANY_COUNT))

        def find() -> web.Response:
            pattern = search.compile_pattern(request.query.get("pattern", ""))
            with self._store.artifacts.open(artifact) as text:
                findings = search.search(text, pattern, context, limit, start)
            resume = findings.resume
            following = {"start_line": resume.line, "offset": resume.offset} if resume else None
            marks = (search.first_match(pattern, hit.match) for hit in findings.hits)
            hits = (
                describe_hit(hit) | {"column": column, "match": said}
                for hit, (column, said) in zip(findings.hits, marks, strict=True)
            )
            return listing(request, hits, following)

        return await self._stored(find)

    async def _content(self, call: Identified, *, raw: bool) -> web.StreamResponse:
        request, artifact = call.request, await self._find(call)
        etag = artifact.sha256 if raw or not artifact.view else f"{artifact.sha256}.{artifact.view}"
        headers = _TEXT_HEADERS | {"ETag": f'"{etag}"'}
        if any(tag.value in (etag, "*") for tag in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)

        is_current = request.headers.get(hdrs.IF_RANGE, headers["ETag"]) == headers["ETag"]
        wanted = request.headers.get(hdrs.RANGE, "") if is_current else ""
        lines = request.query.get("lines")
        whole, part, first_batch = await self._stored(self._choose, artifact, raw, lines, wanted)
        span = whole if part is None else whole[part.start : part.stop]
        if part is not None:
            if not part:
                raise _unsatisfiable(len(whole))
            headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{len(whole)}"

        response = web.StreamResponse(status=206 if part else 200, headers=headers)
        response.content_length = len(span)
        await response.prepare(request)
        if request.method == hdrs.METH_HEAD:
            return response
        try:
            await response.write(first_batch)
            for start in range(_BATCH_BYTES, len(span), _BATCH_BYTES):
                batch = span[start : start + _BATCH_BYTES]
                await response.write(await self._stored(self._read, artifact, raw, batch))
        except (ProxyError, ConnectionError):
            abort(request)
        return response

    def _choose(self, artifact: Artifact, raw: bool, lines: str | None, wanted_bytes: str) -> _Choice:
        """It opens the file only once, since each read may be a request to a server."""
        try:
            numbers = None if lines is None else ranges.parse_lines(lines)
        except ValueError as error:
            raise ProxyError(400, "bad_parameter", str(error)) from error
        with self._store.artifacts.open(artifact, raw=raw) as text:
            whole = range(text.size)
            if numbers:
                require_line(text, artifact.id, numbers[0])
                whole = range(text.line_start(numbers[0]), text.line_start(numbers[1] + 1))
            part = ranges.parse_bytes(wanted_bytes, len(whole))
            span = whole if part is None else whole[part.start : part.stop]
            text.check(span.start, span.stop)  # before the status goes out, since a 200 can't be taken back
            first = span[:_BATCH_BYTES]
            return whole, part, text.read(first.start, first.stop)

    def _read(self, artifact: Artifact, raw: bool, span: range) -> bytes:
        with self._store.artifacts.open(artifact, raw=raw) as text:
            return text.read(span.start, span.stop)

    async def _find(self, call: Identified) -> Artifact:
        return await self._stored(self._store.artifacts.find, grantee(call), call.request.match_info["id"])

    async def _stored(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await self._threads.run(work, *arguments)
        except errors.ArtifactError as error:
            raise ProxyError(_STATUSES[type(error)], error.code, str(error), retryable=False) from error
        except (errors.StoreError, errors.LedgerError, OSError) as error:
            raise ProxyError(503, "storage_failed", f"Storage failed: {error}") from error


def _unsatisfiable(size: int) -> ProxyError:
    message = f"The range is past the end: there are {size} bytes. Ask for offsets below that."
    error = ProxyError(416, errors.PastTheEndError.code, message)
    error.headers[hdrs.CONTENT_RANGE] = f"bytes */{size}"
    return error
