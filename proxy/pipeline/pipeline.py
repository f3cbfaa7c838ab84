"""The phases of a proxied call, in order."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator

from aiohttp import hdrs, web

from interceptors.conversation import tiers
from interceptors.dialects.base import Reply
from interceptors.dialects.resent import ResentHistories
from interceptors.policy import discovery
from interceptors.policy.ask import read_ask
from interceptors.policy.authorise import authorise
from interceptors.policy.operations import Operation
from interceptors.policy.upstreams import Kind
from interceptors.wire import exact_json, rpc
from interceptors.wire.errors import ProxyError
from interceptors.wire.payload import Payload, read_payload
from proxy.core import credentials
from proxy.core.call import Call
from proxy.pipeline.admission import check_page, identify
from proxy.pipeline.revocation import Revocations
from proxy.pipeline.services import Services
from proxy.relays import tunnel
from proxy.relays.agent import AgentLink
from proxy.relays.agent_models import AgentModels
from proxy.relays.exchange import Exchange
from proxy.relays.mcp import McpRelay
from proxy.relays.mcp_sessions import Sessions
from proxy.relays.model import Rewriting
from proxy.relays.openings import Openings
from proxy.relays.route_limits import Place
from proxy.relays.tiering import Tiering
from proxy.transport import cors, downstream
from proxy.transport.upstream import Send

log = logging.getLogger(__name__)

Link = AgentLink | McpRelay | None
"""What keeps callers apart at an upstream that holds state for them."""

# Splitting a larger body would hold up the event loop for longer than a thread takes to start on it.
_SPLIT_IN_PLACE_BYTES = 256 * 1024
_RUNS_A_MODEL = (Operation.CHAT, Operation.START_RUN, Operation.CREATE_SESSION)


class Pipeline:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._agent_models = AgentModels(services.client)
        self._histories = ResentHistories()
        self._mcp_sessions = Sessions()
        self._openings = Openings(services.pools.calls, shared=services.shares_ledger)
        self._revocations = Revocations()
        services.policy.on_change.append(self._revocations.enforce)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        services = self._services
        call = Call.begin(request, services.policy.current)
        try:
            if cors.is_preflight(request):
                check_page(call)
                return downstream.answer(call, cors.preflight_response(request))
            identify(call)
            with services.admission.place(call):
                if (answered := await self._route(call)) is not None:
                    return answered
                async with self._authorised(call) as link:
                    rewritten = await self._rewrite(call)
                    if own := rewritten.answer:
                        return downstream.answer(
                            call, web.Response(body=own.body, content_type=own.content_type)
                        )
                    async with Place(services.route_counts, call) as place:
                        await self._admit(call, place)
                        await self._forward_and_relay(call, link, rewritten.tiering, place)
        except ProxyError as error:
            return await downstream.fail(call, error)
        except ConnectionError:
            downstream.abort(request)  # the client has gone
        except Exception:
            log.exception("a call failed inside Toolweir")
            return await downstream.fail(
                call, ProxyError(500, "internal_error", "Toolweir failed. See its log.")
            )
        finally:
            services.recorder.record(call)
        return web.Response(status=499) if call.response is None else call.response

    async def _route(self, call: Call) -> web.Response | None:
        """Finds what the call asks of whom. Returns the answer if it is ours to give."""
        request, services = call.request, self._services
        call.body = await services.bodies.read(request, services.pools.calls)
        call.received = call.elapsed
        call.payload = await self._read_payload(call)
        if call.payload.too_deep:
            message = "The request's JSON is nested too deeply to be read. Keep it under 900 levels."
            raise ProxyError(400, "nested_too_deeply", message)
        if call.policy is not services.policy.current:  # a slow upload must not keep an old policy alive
            call.policy = services.policy.current
            identify(call)
        assert call.caller is not None
        if described := discovery.answer(call.policy, call.caller, request.method, request.path.rstrip("/")):
            return downstream.answer(call, downstream.json_response(described))
        url = request.rel_url
        call.ask = read_ask(
            call.policy,
            request.method,
            url.raw_path,
            url.raw_query_string,
            call.payload,
            upgrade=call.is_upgrade,
        )
        if call.ask.endpoint.operation is Operation.MCP:
            call.errors = rpc.Unanswered()
            call.errors.expect(call.ask.rpcs, is_batch=call.payload.batch is not None)
            call.trace.prefer_meta(call.ask.rpcs[0].meta if call.ask.rpcs else {})
            rpc.check_headers(list(request.headers.items()), call.ask.rpcs)
        return None

    async def _read_payload(self, call: Call) -> Payload:
        if call.body.plain is None:
            return read_payload(None)
        content_type = ", ".join(call.request.headers.getall(hdrs.CONTENT_TYPE, ()))
        found = self._histories.recognise(call.caller_name, call.body.plain)
        if found.unknown_bytes > _SPLIT_IN_PLACE_BYTES:
            return await self._services.pools.calls.run(self._histories.read, found, content_type)
        return self._histories.read(found, content_type)

    @contextlib.asynccontextmanager
    async def _authorised(self, call: Call) -> AsyncIterator[Link]:
        """The block lasts for as long as the policy allows the call."""
        ask, services = call.ask, self._services
        assert ask is not None
        assert call.caller is not None
        call.grant = grant = authorise(call.policy, call.caller, ask)
        call.resolved_model = ask.alias.model if ask.alias else ask.model
        if ask.alias and call.payload.text("model") == ask.model:
            call.edits = tiers.fields_for(ask.alias, call.payload.fields)
        link: Link = None
        if ask.endpoint.operation is Operation.MCP:
            link = McpRelay(call, services, self._mcp_sessions)
        elif grant.upstream.kind is Kind.AGENT:
            link = AgentLink(
                call, services.client, services.store.pins, services.pools.calls, services.limits.max_body
            )
        async with self._revocations.watching(call):
            if link:
                await link.check()
            yield link

    async def _rewrite(self, call: Call) -> Rewriting:
        rewriting = Rewriting(call, self._services)
        if call.dialect is not None and call.payload.fields:
            await rewriting.run()
        if call.edits and call.edited_body is None:
            call.edited_body = exact_json.join_members(call.payload.fields | call.edits)
        return rewriting

    async def _admit(self, call: Call, place: Place) -> None:
        """After the rewrite, since only that tells which tier's route the call takes."""
        assert call.ask is not None
        assert call.grant is not None
        await place.take()
        if call.grant.upstream.kind is Kind.AGENT and call.ask.endpoint.operation in _RUNS_A_MODEL:
            key = call.grant.api_key or ("" if call.key else credentials.presented(call.request.headers))
            wanted, call.resolved_model = call.resolved_model, ""
            call.resolved_model = await self._agent_models.resolve(call.caller_name, call.grant, key, wanted)

    async def _forward_and_relay(self, call: Call, link: Link, tiering: Tiering | None, place: Place) -> None:
        services = self._services
        send: Send = link.send if isinstance(link, AgentLink) else services.client.send
        if tiering:
            send = functools.partial(tiering.send, take_place=place.take)

        async def delivering(reply: Reply) -> None:
            services.conversations.note_reply(call, reply)
            await place.leave()

        services.tracing.sample(call)
        if isinstance(link, McpRelay):
            await link.relay()
        elif call.ask and call.ask.endpoint.operation is Operation.TUNNEL:
            await tunnel.run(call, services.client, services.limits.max_body)
        elif call.turn is not None:
            exchange = Exchange(call, send, services.pools, services.limits, delivering)
            await exchange.run(self._openings.pin(call.turn), may_end_early=not place.is_in_the_ledger)
        else:
            async with send(call) as upstream:
                await downstream.relay_untouched(call, upstream)
