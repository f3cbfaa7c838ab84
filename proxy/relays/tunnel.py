"""WebSockets, passed on frame by frame. Pings pass too, so each end can tell if the other is alive."""

import asyncio
import contextlib

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, web

from interceptors.wire.errors import ProxyError
from proxy.core.account import Round
from proxy.relays.base import Relay
from proxy.transport.downstream import abort

Socket = web.WebSocketResponse | ClientWebSocketResponse[bool]

_CLOSING_SECONDS = 2


class TunnelRelay(Relay):
    async def _relay(self) -> None:
        call, downstream, max_bytes = self.call, self._downstream, self._limits.max_body
        if not web.WebSocketResponse().can_prepare(call.request):
            message = "The WebSocket handshake needs Connection: Upgrade, a Sec-WebSocket-Key and version 13."
            raise ProxyError(400, "bad_handshake", message)
        this = self._new_round()
        async with self._client.open_socket(call, this) as upstream:
            protocols = [upstream.protocol] if upstream.protocol else []
            caller = web.WebSocketResponse(
                protocols=protocols, autoping=False, autoclose=False, compress=False, max_msg_size=max_bytes
            )
            await caller.prepare(call.request)
            downstream.use(caller)
            outward = asyncio.create_task(_pump(this, caller, upstream))
            inward = asyncio.create_task(_pump(this, upstream, caller))
            try:
                [ended, *_], _ = await asyncio.wait([outward, inward], return_when=asyncio.FIRST_COMPLETED)
                closing = ended.result()
                if closing or ended is inward:
                    downstream.succeed(upstream_failed=not closing)
            except (
                asyncio.CancelledError
            ):  # its route was revoked, we are stopping, or the client has vanished
                closing = (WSCloseCode.GOING_AWAY, b"")
                if (
                    call.request.transport is None
                ):  # its last frames, with its close code, may still be queued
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
                abort(call.request)


async def _pump(this: Round, source: Socket, target: Socket) -> tuple[int, bytes] | None:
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
                this.sent_bytes += len(data)
            else:
                this.reply_bytes += len(data)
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
