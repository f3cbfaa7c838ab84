# mypy: disable-error-code="import-not-found"
"""The programs' open sockets, for what mitmproxy's hooks can't do to them."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

from mitmproxy import connection, http


class Sockets:
    def __init__(self, head_seconds: float) -> None:
        self.writers: dict[object, asyncio.StreamWriter] = {}
        self._head_seconds = head_seconds
        self._awaiting_a_head: dict[asyncio.StreamWriter, asyncio.TimerHandle] = {}

    @contextlib.contextmanager
    def holding(self, writer: asyncio.StreamWriter) -> Iterator[None]:
        ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        self.writers[ends] = writer
        # With no idle timeout, only this notices a program whose machine has gone.
        _switch_on(writer, socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        self._await_a_head(writer)
        try:
            yield
        finally:
            self._stop_waiting(writer)
            writer.close()
            self.writers.pop(ends, None)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """A mitmproxy hook. Through a proxy, urllib3 holds a body back until its headers are acknowledged,
        which Linux would put off for 40 ms."""
        if writer := self._writer_of(flow.client_conn):
            self._stop_waiting(writer)
            if option := getattr(socket, "TCP_QUICKACK", 0):
                _switch_on(writer, socket.IPPROTO_TCP, option)

    def response(self, flow: http.HTTPFlow) -> None:
        """A mitmproxy hook, for when a response has ended."""
        if (
            (writer := self._writer_of(flow.client_conn))
            and flow.response
            and flow.response.status_code != 101
        ):
            self._await_a_head(writer)

    def pass_on(self, client: connection.Client) -> None:
        """For a tunnel to another host, whose requests we can't see."""
        if writer := self._writer_of(client):
            self._stop_waiting(writer)

    def cut(self, client: connection.Client) -> None:
        if writer := self._writer_of(client):
            writer.transport.abort()

    def _await_a_head(self, writer: asyncio.StreamWriter) -> None:
        self._stop_waiting(writer)
        self._awaiting_a_head[writer] = asyncio.get_running_loop().call_later(
            self._head_seconds, writer.close
        )

    def _stop_waiting(self, writer: asyncio.StreamWriter) -> None:
        if timer := self._awaiting_a_head.pop(writer, None):
            timer.cancel()

    def _writer_of(self, client: connection.Client) -> asyncio.StreamWriter | None:
        return self.writers.get((client.peername, client.sockname))


def _switch_on(writer: asyncio.StreamWriter, level: int, option: int) -> None:
    with contextlib.suppress(OSError):
        if not writer.is_closing():
            writer.get_extra_info("socket").setsockopt(level, option, 1)
