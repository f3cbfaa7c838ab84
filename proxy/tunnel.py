"""WebSockets, passed on frame by frame. Pings pass too, so each end can tell if the other is alive."""

import asyncio
import contextlib

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, web

from proxy import downstream
from proxy.call import Call, Outcome
from proxy.upstream import UpstreamClient

Socket = web.WebSocketResponse | ClientWebSocketResponse[bool]

_CLOSING_SECONDS = 2


async def run(call: Call, client: UpstreamClient, max_bytes: int) -> None:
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
            connected = call.request.transport is not None
            await _finish(
                caller, upstream, [outward, inward], (WSCloseCode.GOING_AWAY, b"") if connected else None
            )
            raise
        await _finish(caller, upstream, [outward, inward], closing)
        if closing is None:
            downstream.abort(call.request)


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
