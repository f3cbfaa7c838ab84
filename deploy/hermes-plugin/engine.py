"""The context engine: Hermes's own compressor, which waits while the proxy makes room, and keeps our ids."""

import logging
from typing import Any

from agent.context_compressor import ContextCompressor

from . import Proxy, hermes_config, index
from .gauges import Gauge, Gauges
from .history import Message

log = logging.getLogger(__name__)

# The proxy starts a batch at 80% of the window, and may let a prompt reach 95% when it can free little.
_BACKSTOP = 0.96
# Until Hermes names the model. Without a window, the compressor would ask the network for one.
_ANY_WINDOW = 65_536


class Engine(ContextCompressor):  # type: ignore[misc]  # Hermes's types are not installed beside ours.
    threshold_tokens: int

    def __init__(self, proxy: Proxy, gauges: Gauges) -> None:
        self._proxy = proxy
        self._gauges = gauges
        self._gauge = Gauge()
        self._bound_to = ""
        self._is_for_hygiene = False
        self._configure("", _ANY_WINDOW)

    def __deepcopy__(self, _memo: object) -> "Engine":
        """Hermes copies the engine for each agent and subagent. If this fails, it uses its built-in one."""
        return Engine(self._proxy, self._gauges)

    @property
    def name(self) -> str:
        return hermes_config.OURS

    def update_model(self, model: str, context_length: int, *more: Any, **named: Any) -> None:
        if not self.model:
            self._configure(model, context_length, named.get("provider") or "")
        super().update_model(model, context_length, *more, **named)
        self._gauge.measure_for((self.base_url, self.model, self.context_length))

    def bind_session_state(self, session_db: Any = None, session_id: str = "", **named: Any) -> None:
        super().bind_session_state(session_db, session_id, **named)
        # Only the agent that a gateway makes for its check between turns is bound to its session twice.
        self._is_for_hygiene = session_id == self._bound_to
        self._bound_to = session_id
        self._gauge = self._gauges.attach(self, session_id)
        self._gauge.measure_for((self.base_url, self.model, self.context_length))

    def on_session_start(self, session_id: str, **named: Any) -> None:
        super().on_session_start(session_id, **named)
        self._is_for_hygiene = False  # The call above binds too.

    def update_from_response(self, usage: dict[str, Any]) -> None:
        tokens, stock = usage.get("prompt_tokens") or 0, self.threshold_tokens
        self._gauge.tokens = tokens or self._gauge.tokens
        # Hermes stops compacting after two summaries that leave a prompt over the threshold. That must be
        # the threshold in force, or a prompt that the proxy rightly let be would count against them.
        if tokens >= stock and self._goes_by_usage():
            self.threshold_tokens = self._backstop
        try:
            super().update_from_response(usage)
        finally:
            self.threshold_tokens = stock

    def should_defer_preflight_to_real_usage(self, rough_tokens: int) -> bool:
        self._is_for_hygiene = False  # A call is about to be made.
        if rough_tokens >= self.threshold_tokens and not self._is_full and self._goes_by_usage():
            return True
        return bool(super().should_defer_preflight_to_real_usage(rough_tokens))

    def should_compress(self, prompt_tokens: int | None = None) -> bool:
        """Hermes passes its estimate at some places, and reported usage at others."""
        tokens = self.last_prompt_tokens if prompt_tokens is None else prompt_tokens
        if (tokens >= self.threshold_tokens or self._is_full) and self._goes_by_usage():
            # Hermes's own reasons to hold back, such as a summary that has just failed, still count.
            return self._is_full and bool(super().should_compress(self._gauge.tokens))
        return bool(super().should_compress(prompt_tokens))

    def compress(self, messages: list[Message], *more: Any, **named: Any) -> list[Message]:
        """An overflow error and /compress come here without asking `should_compress`."""
        if self._is_for_hygiene and not named.get("force") and self._can_wait(messages):
            return messages
        # The summariser is not shown the last index, since it would copy some ids and garble others.
        bare = index.removed_from(messages)
        compacted: list[Message] = super().compress(bare, *more, **named)
        if compacted == bare or getattr(self, "_last_compress_aborted", False):
            return messages
        self._gauge.tokens = 0
        try:
            return index.added_to(compacted, messages, self._proxy, self.context_length)
        except Exception:
            log.exception("Toolweir could not add its index of artifacts to the summary.")
            return compacted

    def _configure(self, model: str, window: int, provider: str = "") -> None:
        arguments = hermes_config.compressor_arguments(model, provider)
        super().__init__(model=model, config_context_length=window, quiet_mode=True, **arguments)

    @property
    def _backstop(self) -> int:
        return max(int(_BACKSTOP * self.context_length), self.threshold_tokens)

    @property
    def _is_full(self) -> bool:
        return self._gauge.tokens >= self._backstop

    def _goes_by_usage(self) -> bool:
        """This asks the proxy, so it is left until the answer matters."""
        return self._proxy.serves(str(self.base_url)) and self._proxy.ages()

    def _can_wait(self, messages: list[Message]) -> bool:
        """A gateway's check fires at 85% of the window, and by an estimate where it has no usage."""
        return not self._is_full and len(messages) < hermes_config.most_messages() and self._goes_by_usage()
