"""How an agent is to be started. Each agent's module has a `prepare`, which edits this."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click

HOOKS = Path(__file__).with_name("hooks")
HANDOVER = "TOOLWEIR_HANDOVER"
"""The variable in which the hooks find the proxy."""

_ANSWER_SECONDS = 120


class UnknownUpstreamError(click.ClickException):
    def __init__(self, agent: str, reason: str) -> None:
        super().__init__(f"can't tell which model server {agent} would use: {reason}")


@dataclass(slots=True)
class Launch:
    program: str
    arguments: list[str]
    env: dict[str, str]

    def options(self, *flags: str) -> list[tuple[slice, str]]:
        """Each use of an option that takes a value: where it is among the arguments, and the value."""
        found, own = [], self._own_arguments
        for at, argument in enumerate(own):
            for flag in flags:
                if argument == flag and at + 1 < len(own):
                    found.append((slice(at, at + 2), own[at + 1]))
                elif argument.startswith(f"{flag}=" if flag.startswith("--") else flag):
                    found.append((slice(at, at + 1), argument.removeprefix(flag).removeprefix("=")))
        return found

    def option(self, *flags: str) -> str | None:
        return next((value for _, value in reversed(self.options(*flags))), None)

    def has(self, *flags: str) -> bool:
        return any(flag in self._own_arguments for flag in flags)

    def words(self, *taking_a_value: str) -> list[str]:
        """The arguments that are neither options nor the values of the options named."""
        own = self._own_arguments
        pairs = zip(["", *own], own, strict=False)
        return [each for before, each in pairs if not each.startswith("-") and before not in taking_a_value]

    def ask(self, *arguments: str, folder: str | None = None, **variables: str) -> tuple[int, str, str]:
        """Runs another of the agent's commands. Returns its status, its output and its errors."""
        # Into a file, since some agents exit before a pipe has taken all that they wrote.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            try:
                done = subprocess.run(
                    [self.program, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    errors="replace",
                    cwd=folder,
                    env=self.env | variables | ({"PWD": folder} if folder else {}),
                    timeout=_ANSWER_SECONDS,
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                raise click.ClickException(f"{self.program} did not run: {error}") from error
            output.seek(0)
            return done.returncode, output.read(), done.stderr

    @property
    def _own_arguments(self) -> list[str]:
        """Past a --, everything is text."""
        return self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments
