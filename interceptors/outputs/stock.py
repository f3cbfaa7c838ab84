"""How much of a result each agent passes on without Toolweir. Savings are measured from that."""

from dataclasses import dataclass

# Hermes lets one result take this many characters for each token of its window, up to a limit.
_HERMES_SHARE, _HERMES_LIMIT = 0.6, 100_000
_HERMES_PREVIEW = 1900


@dataclass(frozen=True, slots=True)
class StockCut:
    limit: int | None = None
    kept: int = 0
    """Of a result past the limit, with the agent's own notice."""
    spared_tool: str = ""

    def passes_on(self, tool: str, size: int) -> int:
        return size if self.limit is None or size <= self.limit or tool == self.spared_tool else self.kept


# By the start of the User-Agent. These are for MCP's results, since our hooks report the cut of a command's.
_CODING_AGENTS = {
    "claude-cli/": StockCut(50_000, 2300),
    "codex": StockCut(40_000, 40_000),
    "opencode/": StockCut(51_200, 51_200),
}


def cut_of_hermes(window: int | None) -> StockCut:
    limit = min(int(_HERMES_SHARE * window), _HERMES_LIMIT) if window else _HERMES_LIMIT
    return StockCut(limit, _HERMES_PREVIEW, "read_file")


def cut_of(user_agent: str) -> StockCut:
    return next((cut for name, cut in _CODING_AGENTS.items() if user_agent.startswith(name)), StockCut())
