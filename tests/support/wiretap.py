"""A TCP relay in front of a real server, which keeps every byte sent to it."""

import asyncio
import contextlib


class Wiretap:
    def __init__(self, port):
        self.received = b""
        self._port = port

    @contextlib.asynccontextmanager
    async def running(self):
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()

    async def target_listens(self):
        with contextlib.suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", self._port))[1].close()
            return True

    async def _relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(
            self._copy(from_client, to_server, keep=True), self._copy(from_server, to_client)
        )

    async def _copy(self, reader, writer, keep=False):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(65536):
                self.received += data * keep
                writer.write(data)
