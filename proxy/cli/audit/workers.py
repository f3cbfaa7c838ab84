"""Reads and replays each conversation, in a process for each CPU."""

import os
import signal
import sqlite3
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from types import FrameType

import click

from interceptors.policy.model import Policy
from proxy.cli import terminal
from proxy.cli.audit import files, readers
from proxy.cli.audit.finding import NO_TRANSCRIPT, Complain, Problem, Source
from proxy.cli.audit.replay import Replay, replay
from proxy.cli.audit.transcript import Transcript
from proxy.core.units import counted

# Each holds a whole conversation, and the digests' engine.
_MOST_WORKERS = 8


def replay_all(sources: Sequence[Source], policy: Policy, window: int, complain: Complain) -> list[Replay]:
    count, replays = max(min(len(sources), os.cpu_count() or 1, _MOST_WORKERS), 1), []
    with tempfile.TemporaryDirectory(prefix="toolweir-audit-") as scratch:
        # The stores hold the user's text, so a signal must not leave them behind.
        _on_stop(signal.default_int_handler)
        pool = ProcessPoolExecutor(count, initializer=_on_stop, initargs=(signal.SIG_DFL,))
        try:
            # The workers are forked here, before the bar starts its thread.
            outcomes = pool.map(partial(_audit, policy, window, Path(scratch)), sources)
            with terminal.progress_bars() as bars:
                for replayed, problems in bars.track(outcomes, len(sources), description="Replaying"):
                    replays += [replayed] if replayed else []
                    for problem in problems:
                        complain(problem)
        except BrokenProcessPool as error:
            raise click.ClickException("a worker was killed, perhaps for lack of memory") from error
        finally:
            pool.shutdown(cancel_futures=True)
    return replays


def read(source: Source, complain: Complain) -> Transcript | None:
    """Raises OSError or sqlite3.Error."""
    if source.session is not None:
        with files.database(source.path) as database:
            return readers.from_database(database, source.session)
    rows, damaged = files.json_lines(source.path)
    transcript = readers.from_lines(rows)
    if transcript is None and (source.is_named or (damaged and source.path.suffix == ".jsonl")):
        complain(Problem(source.path, NO_TRANSCRIPT))
    elif transcript and damaged:
        cause = f"left out {counted(len(damaged), 'line')} of broken JSON, starting at line {damaged[0]:,}"
        complain(Problem(source.path, cause))
    return transcript


def _on_stop(handler: Callable[[int, FrameType | None], object] | int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def _audit(policy: Policy, window: int, scratch: Path, source: Source) -> tuple[Replay | None, list[Problem]]:
    problems: list[Problem] = []
    try:
        if transcript := read(source, problems.append):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                return replay(transcript, policy, window, Path(folder)), problems
    except (OSError, sqlite3.Error) as error:
        problems.append(Problem.of(source.path, error))
    except Exception as error:  # One odd conversation must not cost the user all the others.
        which = f"its session {source.session}" if source.session else "it"
        problems.append(Problem(source.path, f"{which} can't be replayed: {error!r}"))
    return None, problems
