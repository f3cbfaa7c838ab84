"""WebSockets, passed on frame by frame. Pings pass too, so each end can tell if the other is alive."""

import asyncio
import contextlib
from collections.abc import Iterable

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, web

from interceptors.wire.errors import ProxyError
from proxy.core.call import Call, Outcome
from proxy.transport import downstream
from proxy.transport.upstream import UpstreamClient

Socket = web.WebSocketResponse | ClientWebSocketResponse[bool]

_CLOSING_SECONDS = 2


async def run(call: Call, client: UpstreamClient, max_bytes: int) -> None:
    if not web.WebSocketResponse().can_prepare(call.request):
        message = "The WebSocket handshake needs Connection: Upgrade, a Sec-WebSocket-Key and version 13."
        raise ProxyError(400, "bad_handshake", message)
    async with client.open_socket(call) as upstream:
        protocols = [upstream.protocol] if upstream.protocol else []
        caller = web.WebSocketResponse(
            protocols=protocols, autoping=False, autoclose=False, compress=False, max_msg_size=max_bytes
        )
        await caller.prepare(call.request)
        call.response, call.status = caller, caller.status
        outward = asyncio.create_task(_pump(call, caller, upstream))
        inward = asyncio.create_task(_pump(call, upstream, caller))
        try:
            [ended, *_], _ = await asyncio.wait([outward, inward], return_when=asyncio.FIRST_COMPLETED)
            closing = ended.result()
            call.outcome = (
                Outcome.OK if closing else Outcome.CANCELLED if ended is outward else Outcome.UPSTREAM_ERROR
            )
        except asyncio.CancelledError:  # its route was revoked, we are stopping, or the client has vanished
            closing = (WSCloseCode.GOING_AWAY, b"")
            if call.request.transport is None:  # its last frames, with its close code, may still be queued
                await asyncio.wait([outward], timeout=_CLOSING_SECONDS)
                closing = outward.result() if outward.done() else None
            await _finish(caller, upstream, [outward, inward], closing)
            raise
        finishing = asyncio.create_task(_finish(caller, upstream, [outward, inward], closing))
        try:
            await asyncio.shield(finishing)
        except asyncio.CancelledError:  # the client hung up right after its close frame
            await finishing
            raise
        if closing is None:
            downstream.abort(call.request)


async def close_all(calls: Iterable[Call]) -> None:
    """Ends the tunnels among `calls` with 1001. aiohttp's shutdown would cut them without a close frame."""
    tasks = [call.request.task for call in calls if isinstance(call.response, web.WebSocketResponse)]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _pump(call: Call, source: Socket, target: Socket) -> tuple[int, bytes] | None:
    """Gives the source's close code and reason, or None if a connection just broke."""
    with contextlib.suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.CLOSE:
                return message.data or WSCloseCode.OK, (message.extra or "").encode()
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                too_big = (
                    source.close_code == WSCloseCode.MESSAGE_TOO_BIG
                    or getattr(message.data, "code", 0) == WSCloseCode.MESSAGE_TOO_BIG
                )
                return (WSCloseCode.MESSAGE_TOO_BIG, b"") if too_big else None
            data = message.data.encode() if message.type is WSMsgType.TEXT else bytes(message.data)
            if isinstance(source, web.WebSocketResponse):
                call.rounds[-1].sent_bytes += len(data)
            else:
                call.reply_bytes += len(data)
            # If the target has gone, the other pump ends the tunnel, once it has passed on what is left.
            with contextlib.suppress(ConnectionError):
                await target.send_frame(data, message.type)
    return None


async def _finish(
    caller: Socket,
    upstream: Socket,
    pumps: list[asyncio.Task[tuple[int, bytes] | None]],
    closing: tuple[int, bytes] | None,
) -> None:
    for pump in pumps:
        pump.cancel()
    await asyncio.wait(pumps)
    if closing:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await asyncio.gather(
                    *(each.close(code=closing[0], message=closing[1]) for each in (caller, upstream))
                )
