"""Token estimates, calibrated against what each model reports.

Logs take far more tokens for their size than prose does, so tool output has a rate of its own. It is learnt
from how much a prompt grew when little but tool output was added to it.
"""

from dataclasses import dataclass

from interceptors.outputs.tally import Prompt
from storage.recent import Recent
from storage.tables.turns import Turn

_BYTES_PER_TOKEN = 4.0
_REMEMBERED_MODELS = 512
# A chat template's own tokens swamp a smaller sample.
_LEAST_SAMPLE_BYTES = 500
# Outside these, the server has cut the prompt or counted something else.
_PLAUSIBLE_BYTES_PER_TOKEN = (0.7, 12)
_MOSTLY = 0.8
_MEMORY = 0.8


@dataclass(frozen=True, slots=True)
class Rate:
    """Larger and later samples count for more."""

    size: float = 0
    tokens: float = 0

    def with_sample(self, size: int, tokens: int) -> "Rate":
        least, most = _PLAUSIBLE_BYTES_PER_TOKEN
        if size >= _LEAST_SAMPLE_BYTES and tokens * least <= size <= tokens * most:
            return Rate(self.size * _MEMORY + size, self.tokens * _MEMORY + tokens)
        return self


@dataclass(frozen=True, slots=True)
class Scale:
    overall: Rate = Rate()
    tool_output: Rate = Rate()

    def of_text(self, size: int) -> int:
        rate = self.overall
        return round(size * rate.tokens / rate.size if rate.size else size / _BYTES_PER_TOKEN)

    def of_tool_output(self, size: int) -> int:
        rate = self.tool_output
        return round(size * rate.tokens / rate.size) if rate.size else self.of_text(size)

    def size_of_tool_output(self, tokens: float) -> int:
        return round(tokens * _LEAST_SAMPLE_BYTES**2 / self.of_tool_output(_LEAST_SAMPLE_BYTES**2))

    def of_prompt(self, prompt: Prompt, parent: Turn | None) -> int:
        """What the server counted last time, where it said, and an estimate for what has been added since."""
        known = parent if parent and parent.prompt_tokens else Turn()
        tool_output = prompt.tool_output - known.tool_output_bytes
        rest = prompt.total - known.prompt_bytes - tool_output
        return max(known.prompt_tokens + self.of_tool_output(tool_output) + self.of_text(rest), 0)

    def with_sample(self, prompt: Prompt, tokens: int, parent: Turn | None) -> "Scale":
        tool_output = self.tool_output
        if parent and parent.prompt_tokens:
            growth = prompt.total - parent.prompt_bytes
            if prompt.tool_output - parent.tool_output_bytes >= _MOSTLY * growth:
                tool_output = tool_output.with_sample(growth, tokens - parent.prompt_tokens)
        return Scale(self.overall.with_sample(prompt.total, tokens), tool_output)


class Calibration:
    def __init__(self) -> None:
        self._scales: Recent[tuple[str, str], Scale] = Recent(_REMEMBERED_MODELS)

    def scale(self, upstream: str, model: str) -> Scale:
        return self._scales.get(_name(upstream, model)) or Scale()

    def learn(self, upstream: str, model: str, prompt: Prompt, tokens: int, parent: Turn | None) -> None:
        """`tokens` is the server's count of the prompt."""
        if tokens and not prompt.has_attachments:
            name = _name(upstream, model)
            self._scales.update(name, lambda scale: (scale or Scale()).with_sample(prompt, tokens, parent))


def _name(upstream: str, model: str) -> tuple[str, str]:
    return upstream, model[:200]  # A client chose it, at any length.
