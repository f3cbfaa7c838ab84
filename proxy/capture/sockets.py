# mypy: disable-error-code="import-not-found"
"""The programs' open sockets, for what mitmproxy's hooks can't do to them."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

from mitmproxy import connection, http


class Sockets:
    def __init__(self) -> None:
        self.writers: dict[object, asyncio.StreamWriter] = {}

    @contextlib.contextmanager
    def holding(self, writer: asyncio.StreamWriter) -> Iterator[None]:
        ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        self.writers[ends] = writer
        # With no idle timeout, only this notices a program whose machine has gone.
        _switch_on(writer, socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        try:
            yield
        finally:
            writer.close()
            self.writers.pop(ends, None)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """A mitmproxy hook. Through a proxy, urllib3 holds a body back until its headers are acknowledged,
        which Linux would put off for 40 ms."""
        if (writer := self._writer_of(flow.client_conn)) and (option := getattr(socket, "TCP_QUICKACK", 0)):
            _switch_on(writer, socket.IPPROTO_TCP, option)

    def cut(self, client: connection.Client) -> None:
        if writer := self._writer_of(client):
            writer.transport.abort()

    def _writer_of(self, client: connection.Client) -> asyncio.StreamWriter | None:
        return self.writers.get((client.peername, client.sockname))


def _switch_on(writer: asyncio.StreamWriter, level: int, option: int) -> None:
    with contextlib.suppress(OSError):
        if not writer.is_closing():
            writer.get_extra_info("socket").setsockopt(level, option, 1)
