# mypy: disable-error-code="import-not-found, no-untyped-call"
"""The mitmproxy addon. Its public methods are mitmproxy's hooks.

mitmproxy logs an exception in a hook and lets the flow go on. So each deciding hook turns its own failure
into a refusal, and `server_connect` stops any connection that no hook asked for.
"""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

from mitmproxy import connection, http, tls
from mitmproxy.proxy import layer, layers, server_hooks

from interceptors import dialects
from interceptors.policy.model import Policy
from interceptors.policy.upstreams import is_loopback
from interceptors.wire.errors import DenialError, ProxyError, quoted
from proxy.capture import identity, other_hosts
from proxy.capture.sockets import Sockets
from proxy.capture.targets import Address, pipeline_target, upstreams_at
from proxy.config.live import LivePolicy
from proxy.core.call import Head
from proxy.pipeline.open_call import Entrance

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Visit:
    """What is known of one program's connection."""

    client: connection.Client
    key: str = ""
    connected: bool = False
    """Its CONNECT was accepted. Requests inside that carry no proxy credentials of their own."""
    other: Address | None = None
    """The other host that it is tunnelled to."""
    dials: tuple[str, int] | None = None
    """The one address that mitmproxy may connect to for it."""


class Handover:
    def __init__(
        self,
        policy: LivePolicy,
        entrance: Entrance,
        server: Address,
        max_body: int,
        sockets: Sockets,
    ) -> None:
        self.draining = False
        self._policy = policy
        self._entrance = entrance
        self._server = server
        self._max_body = max_body
        self._sockets = sockets
        self._visits: dict[str, _Visit] = {}
        self.awaiting_replies: set[str] = set()

    def client_connected(self, client: connection.Client) -> None:
        self._visits[client.id] = _Visit(client)

    def client_disconnected(self, client: connection.Client) -> None:
        self._visits.pop(client.id, None)
        self.awaiting_replies.discard(client.id)

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        with self._refusing(flow):
            visit, place = self._admit(flow)
            if not upstreams_at(self._policy.current, place):
                await self._tunnel(flow, visit, place)
                self._sockets.pass_on(visit.client)
            visit.connected = True

    def next_layer(self, choice: layer.NextLayer) -> None:
        visit = self._visits[choice.context.client.id]
        if visit.connected and visit.other:
            choice.layer = layers.TCPLayer(choice.context, ignore=True)

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.error:  # malformed, and mitmproxy is about to say so
            return
        with self._refusing(flow):
            visit, place = self._admit(flow)
            if visit.connected or upstreams_at(self._policy.current, place):
                self._hand_over(flow, visit, place)
            else:
                await self._tunnel(flow, visit, place)
            flow.request.stream = True

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.response.raw_content is None:  # not a refusal, which is whole already
            flow.response.stream = True

    def response(self, flow: http.HTTPFlow) -> None:
        self.awaiting_replies.discard(flow.client_conn.id)

    def error(self, flow: http.HTTPFlow) -> None:
        self.awaiting_replies.discard(flow.client_conn.id)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        if flow.websocket:  # mitmproxy would keep every message for as long as the socket lives
            del flow.websocket.messages[:-1]

    def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        data.server.error = "Toolweir allows no such connection."
        if data.server.address == self._visits[data.client.id].dials and not data.server.tls:
            data.server.error = None

    def tls_failed_client(self, data: tls.TlsData) -> None:
        log.warning(
            "a program broke off TLS with capture; does it trust the certificate that start-up printed?"
        )

    def enforce(self, policy: Policy) -> None:
        """Closes the tunnels that a new policy would refuse. The pipeline sees to captured calls."""
        for visit in list(self._visits.values()):
            if visit.other and not other_hosts.may_tunnel(policy, visit.key, visit.other):
                visit.dials = None
                self._sockets.cut(visit.client)

    def _admit(self, flow: http.HTTPFlow) -> tuple[_Visit, Address]:
        visit, request = self._visits[flow.client_conn.id], flow.request
        visit.other = visit.dials = None
        given = request.headers.pop("proxy-authorization", "")
        request.headers.pop("proxy-connection", None)
        if not visit.connected:
            visit.key = ""
            visit.key = identity.key_in(self._policy.current, given)
        if self.draining:
            raise ProxyError(503, "shutting_down", "Toolweir is shutting down. Try again when it is back.")
        place, listener = Address.at(request.host, request.port), Address.at(*visit.client.sockname[:2])
        if place == listener or (place.port == listener.port and is_loopback(place.host)):
            raise other_hosts.own_port()
        return visit, place

    def _hand_over(self, flow: http.HTTPFlow, visit: _Visit, place: Address) -> None:
        request, policy = flow.request, self._policy.current
        target = pipeline_target(policy, policy.caller_with(visit.key), request.scheme, place, request.path)
        if target is None:
            raise DenialError(
                "other_path",
                f"Toolweir refused a call to {quoted(f'{request.scheme}://{place}')}: no upstream's URL has "
                "that scheme and the start of that path. See upstreams in the policy.",
            )
        if policy.callers:
            identity.present(request.headers, visit.key)
        request.scheme, request.path, request.authority = "http", target, ""
        request.data.host, request.data.port = visit.dials = self._server.host, self._server.port
        # The server answers to this name whatever its address, and whatever the policy's `hosts`.
        request.headers["Host"] = f"localhost:{self._server.port}"
        self.awaiting_replies.add(visit.client.id)

    async def _tunnel(self, flow: http.HTTPFlow, visit: _Visit, place: Address) -> None:
        request, client = flow.request, visit.client
        if not other_hosts.may_tunnel(self._policy.current, visit.key, place):
            raise other_hosts.refusal(place)
        if request.scheme == "https" and request.method != "CONNECT":  # we would be the one to open TLS
            raise ProxyError(400, "needs_connect", "Toolweir tunnels https only after a CONNECT request.")
        request.data.host = await other_hosts.host_to_dial(
            request.host, request.port, client=client.peername[0], listener=Address.at(*client.sockname[:2])
        )
        if not other_hosts.may_tunnel(self._policy.current, visit.key, place):  # reloaded during the look-up
            raise other_hosts.refusal(place)
        visit.other, visit.dials = place, (request.data.host, request.port)
        log.debug("capture tunnels to %s", quoted(str(place)))

    @contextlib.contextmanager
    def _refusing(self, flow: http.HTTPFlow) -> Iterator[None]:
        try:
            yield
        except ProxyError as error:
            self._refuse(flow, error)
        except Exception:
            log.exception("capture failed inside Toolweir")
            self._refuse(flow, ProxyError(500, "internal_error", "Toolweir failed. See its log."))

    def _refuse(self, flow: http.HTTPFlow, error: ProxyError) -> None:
        request = flow.request
        flow.response = http.Response.make(error.status)  # first, in case the rest fails
        visit = self._visits.get(flow.client_conn.id) or _Visit(flow.client_conn)
        visit.other = visit.dials = None
        shape = dialects.dialect_for(request.method, request.path.partition("?")[0]) or dialects.FALLBACK
        headers = {"Content-Type": "application/json", "Connection": "close", **error.headers}
        flow.response = http.Response.make(error.status, shape.error_body(error), headers)
        # mitmproxy holds a request's whole body in memory before it sends a refusal.
        length = int(request.headers.get("content-length", "0"))
        if length > self._max_body or "transfer-encoding" in request.headers:
            flow.kill()

        target = f"{request.host}:{request.port}" if request.method == "CONNECT" else request.path
        head = Head(request.method, request.scheme, target.partition("?")[0])
        self._entrance.record_refusal(head, visit.key, error)
