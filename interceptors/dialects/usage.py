"""Token counts from replies that no dialect reads. The model APIs differ in little but the fields' names."""

import re

from interceptors.dialects.base import Usage

# A quotation mark inside a JSON string is escaped, so the model's own words can't match.
_COUNT = re.compile(
    rb'"(?:(?P<input>prompt_tokens|input_tokens|prompt_eval_count|tokens_evaluated)'
    rb"|(?P<output>completion_tokens|output_tokens|eval_count|tokens_predicted)"
    rb"|(?P<cached>cached_tokens|prompt_cache_hit_tokens)"
    rb'|(?P<beside>cache_read_input_tokens))": ?(?P<count>\d{1,12})'
)
_LONGEST_FIELD = 48


class UsageWatcher:
    def __init__(self) -> None:
        self._counts = dict.fromkeys(("input", "output", "cached", "beside"), 0)
        self._tail = b""
        self._reports_cache = False

    def feed(self, chunk: bytes) -> None:
        data = self._tail + chunk
        self._tail = data[-_LONGEST_FIELD:]
        if b"tokens" in data or b"eval_count" in data:
            for match in _COUNT.finditer(data):
                kind = next(kind for kind in self._counts if match[kind])
                self._counts[kind] = max(self._counts[kind], int(match["count"]))
                self._reports_cache |= kind in ("cached", "beside")

    @property
    def usage(self) -> Usage:
        """Anthropic counts cached tokens beside the input, and the others within it."""
        counts = self._counts
        return Usage(
            counts["input"] + counts["beside"],
            counts["cached"] + counts["beside"],
            counts["output"],
            reports_cache=self._reports_cache,
        )
