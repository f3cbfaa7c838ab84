"""Token estimates, calibrated against what each model reports.

Logs take far more tokens for their size than prose does, so tool output has a rate of its own. It is learnt
from how much a prompt grew when little but tool output was added to it.
"""

from dataclasses import dataclass

from proxy.core.call import Call
from storage.recent import Recent

BYTES_PER_TOKEN = 4.0
_REMEMBERED_MODELS = 512
# A chat template's own tokens swamp a smaller sample.
_LEAST_SAMPLE_BYTES = 500
# Outside these, the server has cut the prompt or counted something else.
_PLAUSIBLE_BYTES_PER_TOKEN = (0.7, 12)
_MOSTLY = 0.8
_MEMORY = 0.8


@dataclass(slots=True)
class Rate:
    """Larger and later samples count for more."""

    size: float = 0
    tokens: float = 0

    def learn(self, size: int, tokens: int) -> None:
        least, most = _PLAUSIBLE_BYTES_PER_TOKEN
        if size >= _LEAST_SAMPLE_BYTES and tokens * least <= size <= tokens * most:
            self.size, self.tokens = self.size * _MEMORY + size, self.tokens * _MEMORY + tokens


@dataclass(frozen=True, slots=True)
class Scale:
    overall: Rate
    tool_output: Rate

    def of_text(self, size: int) -> int:
        return round(
            size * self.overall.tokens / self.overall.size if self.overall.size else size / BYTES_PER_TOKEN
        )

    def of_tool_output(self, size: int) -> int:
        rate = self.tool_output
        return round(size * rate.tokens / rate.size) if rate.size else self.of_text(size)


class Calibration:
    def __init__(self) -> None:
        self._scales: Recent[tuple[str, str], Scale] = Recent(_REMEMBERED_MODELS)

    def scale_after(self, call: Call) -> Scale:
        """For the call's model, with what this call has taught us."""
        model = (call.upstream_name, call.resolved_model[:200])  # a client chose it, at any length
        scale = self._scales.get(model) or Scale(Rate(), Rate())
        now, before = call.thread, call.previous
        if now and now.prompt_tokens and call.turn and not call.turn.tally.prompt.has_attachments:
            scale.overall.learn(now.prompt_bytes, now.prompt_tokens)
            if before and before.prompt_tokens:
                growth = now.prompt_bytes - before.prompt_bytes
                if now.tool_output_bytes - before.tool_output_bytes >= _MOSTLY * growth:
                    scale.tool_output.learn(growth, now.prompt_tokens - before.prompt_tokens)
            self._scales.put(model, scale)
        return scale
