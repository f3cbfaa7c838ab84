"""Moves a call to the tier that its conversation is on, and up one if the server says that it doesn't fit."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from interceptors.conversation import tiers
from interceptors.conversation.dialogue import Dialogue
from interceptors.conversation.tiers import Ladder, Tier, TierMemory
from interceptors.dialects.base import ModelRequest, Usage
from interceptors.outputs.tally import Tally
from interceptors.policy.ask import Ask
from interceptors.policy.authorise import authorise
from interceptors.policy.model import Alias
from interceptors.policy.upstreams import Kind
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from proxy.core.call import SESSION_HEADER, Call, Outcome
from proxy.core.trace_context import new_span_id
from proxy.pipeline.services import Services
from proxy.transport.upstream import UpstreamResponse, only, read_whole

# Older llama.cpp and Ollama report an overflow as 500.
_OVERFLOW_STATUSES = (400, 413, 422, 500)


def has_tiers(call: Call) -> bool:
    """A caller that names its upstream in the path stays there."""
    alias = call.ask.alias if call.ask else None
    return bool(alias and (alias.promote_to or alias.reasoning)) and not call.request.path.startswith("/to/")


class Tiering:
    """All but `send` use the ledger, so they block."""

    def __init__(self, call: Call, services: Services, history: Dialogue) -> None:
        """`history` includes the user's commands."""
        assert call.ask is not None
        assert call.ask.alias is not None
        self._call, self._services, self._asked, bottom = call, services, call.ask, call.ask.alias
        self.ladder = Ladder(call.policy.aliases, bottom, self._allows)
        session = call.request.headers.get(SESSION_HEADER, "")
        self.memory = TierMemory(
            services.store.pins, history, caller=call.caller_name, alias=bottom.name, session=session
        )
        self.tier = self.ladder.placed(self.memory.recall())
        self._may_climb = self._may_lift_cap = True
        self._capped: dict[str, bytes | None] = {}
        """The members that lifting the cap changed, as they were."""

    def choose(self, *, lasting: bool) -> None:
        """Once the request is rewritten, since it is the digests that must fit.

        A prompt that is only being counted may never be sent, so its move is not `lasting`.
        """
        fitting = self.ladder.fitting(self.tier, prompt_tokens(self._call, self._services))
        if lasting and fitting != self.tier:
            self.move(fitting, "size")
        self.tier = fitting
        self._redirect()

    def move(self, tier: Tier, reason: str) -> None:
        if tier.rung != self.tier.rung:
            self._services.metrics.promotions.labels(tier.rung, reason).inc()
        self.tier = tier
        self.memory.keep(tier)

    @contextlib.asynccontextmanager
    async def send(
        self, call: Call, *, take_place: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[UpstreamResponse]:
        """`take_place` counts the call against the limits of the route that it is on now."""
        services = self._services
        while True:
            async with services.client.send(call) as upstream:
                if upstream.status not in _OVERFLOW_STATUSES or call.response is not None:
                    yield upstream
                    return
                body = await read_whole(upstream.chunks, services.limits.max_body)
            refused, route = self._refusal(), call.upstream_name
            if not await services.pools.calls.run(self._make_room, body.decode(errors="replace")):
                yield upstream.with_chunks(only(body))
                return
            call.rounds.pop()
            call.first_round_span = new_span_id()
            services.recorder.record(refused)
            if call.upstream_name != route:
                await take_place()

    def _make_room(self, error: str) -> bool:
        call = self._call
        assert call.turn is not None
        request = call.turn.request
        if self._may_lift_cap and tiers.blames_output_cap(error, request.max_tokens):
            # The client set its cap by the top tier's window, which we advertised.
            self._may_lift_cap = False
            self._lift_cap(request)
        elif self._may_climb and tiers.is_overflow(error) and (larger := self.ladder.above(self.tier)):
            self._may_climb, self._may_lift_cap = False, True
            request.set_fields(self._capped)  # the larger tier may have room for the client's cap
            self.move(larger, "overflow")
            self._redirect()
        else:
            return False
        call.edited_body = request.edited_body()
        return True

    def _lift_cap(self, request: ModelRequest) -> None:
        before = exact_json.members(self._call.edited_body or self._call.body.plain or b"{}")
        request.lift_output_cap()
        after = exact_json.members(request.edited_body() or b"{}")
        self._capped = {name: value for name, value in before.items() if after.get(name) != value}

    def _refusal(self) -> Call:
        """The attempt as a call of its own, since it too went somewhere."""
        call, attempt = self._call, self._call.rounds[-1]
        trace = replace(call.trace, span_id=new_span_id(), parent_id=call.trace.span_id)
        return replace(
            call,
            rounds=[attempt],
            status=attempt.status,
            outcome=Outcome.UPSTREAM_ERROR,
            trace=trace,
            tally=Tally(),
            usage=Usage(),
            turn=None,
            conversation="",
        )

    def _redirect(self) -> None:
        call, alias = self._call, self.ladder.alias_of(self.tier)
        assert call.caller is not None
        assert call.turn is not None
        if call.ask and call.ask.alias is alias:
            return
        call.ask = self._ask_for(alias)
        call.grant, call.resolved_model = authorise(call.policy, call.caller, call.ask), alias.model
        undone = {name: call.payload.fields.get(name) for name in call.edits}
        call.edits = tiers.fields_for(alias, call.payload.fields)
        call.turn.request.set_fields(undone | call.edits)

    def _ask_for(self, alias: Alias) -> Ask:
        return replace(self._asked, upstream=alias.upstream, alias=alias)

    def _allows(self, alias: Alias) -> bool:
        call = self._call
        assert call.caller is not None
        try:
            return authorise(call.policy, call.caller, self._ask_for(alias)).upstream.kind is Kind.MODEL
        except ProxyError:
            return False


def prompt_tokens(call: Call, services: Services) -> int:
    """What the server counted last time, where it said, and an estimate for what has been added since."""
    scale, prompt, before = services.recorder.calibration.scale_after(call), call.tally.prompt, call.previous
    if not (before and before.prompt_tokens):
        return scale.of_tool_output(prompt.tool_output) + scale.of_text(prompt.total - prompt.tool_output)
    tool_output = prompt.tool_output - before.tool_output_bytes
    rest = prompt.total - before.prompt_bytes - tool_output
    return max(before.prompt_tokens + scale.of_tool_output(tool_output) + scale.of_text(rest), 0)
