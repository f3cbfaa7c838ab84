# mypy: disable-error-code="import-not-found, no-untyped-call"
"""The capture port's life: mitmproxy on the server's event loop, behind a socket of our own."""

import asyncio
import contextlib
import logging
import shlex
import time
from collections.abc import AsyncIterator, Sized

from mitmproxy.addons.next_layer import NextLayer
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.master import Master
from mitmproxy.options import Options
from mitmproxy.proxy.mode_servers import RegularInstance

from proxy.capture.addon import Handover
from proxy.capture.authority import Authority
from proxy.capture.sockets import Sockets
from proxy.capture.targets import Address
from proxy.config.live import LivePolicy
from proxy.config.settings import Settings
from proxy.pipeline.open_call import Entrance
from proxy.transport.listening import BACKLOG, StartError, cannot_listen

# mitmproxy would cut a call after ten silent minutes. The pipeline has the timeouts, so it gets none.
_NEVER_SECONDS = 10**9
# At a stop, the wait for replies that have left the pipeline. An endless stream takes all of it.
_FLUSH_SECONDS = 2
_OWN_ADDRESS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class Capture:
    def __init__(self, settings: Settings, server_url: str, policy: LivePolicy, entrance: Entrance) -> None:
        self.authority = Authority(settings.data / "capture")
        self._settings = settings
        self._policy = policy
        self._host = _OWN_ADDRESS.get(settings.host, settings.host)
        self._server = Address(self._host, Address.of(server_url).port)
        self._sockets = Sockets(settings.limits.head_seconds)
        self._handover = Handover(policy, entrance, self._server, settings.limits.max_body, self._sockets)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Capture"]:
        """Raises StartError. Leaving the block cuts any connection that is still open."""
        await self._prepare_authority()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._embed().done)
            await self._listen()
            stack.push_async_callback(self._close)
            self._policy.on_change.append(self._handover.enforce)
            stack.callback(self._policy.on_change.remove, self._handover.enforce)
            yield self

    def exports(self) -> str:
        """The shell lines that send a program through capture. They hold no key, so any log may show them."""
        server, callers = self._server, self._policy.current.callers
        credentials = "caller:${CALLER_KEY:?set it to the key of a caller}@" if callers else ""
        direct = f"{server},localhost:{server.port}" if server.host == "127.0.0.1" else str(server)
        return f"""\
# In the shell of the program to capture:
export HTTPS_PROXY="http://{credentials}{self.place}"
export https_proxy="$HTTPS_PROXY" HTTP_PROXY="$HTTPS_PROXY" http_proxy="$HTTPS_PROXY"
export NO_PROXY={shlex.quote(direct)}
export no_proxy="$NO_PROXY"
export SSL_CERT_FILE={shlex.quote(str(self.authority.bundle))}
export REQUESTS_CA_BUNDLE="$SSL_CERT_FILE" CURL_CA_BUNDLE="$SSL_CERT_FILE"
export NODE_EXTRA_CA_CERTS={shlex.quote(str(self.authority.certificate))} NODE_USE_ENV_PROXY=1"""

    def stop_accepting(self) -> None:
        """Frees the port for a successor. Open calls go on."""
        self._handover.draining = True
        self._listener.close()

    async def _prepare_authority(self) -> None:
        folder = self.authority.folder
        try:
            await asyncio.to_thread(self.authority.prepare)
        except OSError as error:
            raise StartError(f"can't keep the capture key in {folder}: {error.strerror}") from error
        except (ValueError, TypeError) as error:
            message = f"the capture key is damaged or has expired; delete {folder} to get a new one"
            raise StartError(message) from error

    def _embed(self) -> Master:
        """Sets mitmproxy up without its stock addons, or `Master.run`, which changes how tasks start."""
        # Below this level it narrates each connection, and may quote a request, keys included.
        logging.getLogger("mitmproxy").setLevel(logging.ERROR)
        master, manager = Master(Options()), Proxyserver()
        master.addons.add(manager, self._handover, self._sockets, NextLayer(), TlsConfig())
        master.options.update(
            confdir=str(self.authority.folder),
            connection_strategy="lazy",  # or a CONNECT would dial its host before any request is authorised
            upstream_cert=False,
            http2=False,  # the server speaks HTTP/1.1, and mitmproxy would run only five streams at once
            rawtcp=False,
            tcp_timeout=_NEVER_SECONDS,
        )
        self._mitmproxy = RegularInstance.make("regular", manager)
        return master

    async def _listen(self) -> None:
        host, port = self._settings.host, self._settings.capture_port
        try:
            self._listener = await asyncio.start_server(self._serve, host, port, backlog=BACKLOG)
        except OSError as error:
            raise cannot_listen(host, port, "--capture-port", error) from error
        self.place = Address(self._host, self._listener.sockets[0].getsockname()[1])

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with self._sockets.holding(writer):
            await self._mitmproxy.handle_stream(reader, writer)

    async def _close(self) -> None:
        self.stop_accepting()
        await _until_empty(self._handover.awaiting_replies)
        # mitmproxy writes a reply's last bytes just after the hook that reports its end.
        await asyncio.sleep(0.05)
        writers = self._sockets.writers
        for writer in writers.values():
            writer.close()
        await _until_empty(writers)  # each program gets this long to take what was written to it
        for writer in writers.values():
            writer.transport.abort()


async def _until_empty(waiting: Sized) -> None:
    deadline = time.monotonic() + _FLUSH_SECONDS
    while len(waiting) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
