"""Reads a digest as a model would."""

import itertools
import json
import re

from interceptors.formats.envelope import digest_in
from tests.support.chat import envelope
from tests.support.corpus import verdict_on

_EXCERPT = re.compile(r"(\d+)\|(.*)", re.DOTALL)
_GAP = re.compile(r"\[([\d,]+) lines? omitted\]")
_CLIP = re.compile(r"…\[\+(\d+) chars\]")


def digest_of(text, exit_code=None, **settings):
    """The digest's text and its handler. With an exit code, the text travels in Hermes's envelope."""
    verdict = verdict_on(text if exit_code is None else envelope(text, exit_code), **settings)
    assert verdict.shown, verdict.decision
    return verdict.shown if exit_code is None else json.loads(verdict.shown)["output"], verdict.handler


def shown_text(verdict):
    return digest_in(verdict.shown)


def check_excerpts(digest, lines):
    """Every line is accounted for, as its own text or in a marked gap. Returns the numbers of those shown."""
    shown, position = [], 0
    for row in digest.split("\n"):
        if gap := _GAP.fullmatch(row):
            position += int(gap[1].replace(",", ""))
        elif excerpt := _EXCERPT.fullmatch(row):
            position += 1
            assert int(excerpt[1]) == position
            parts = _CLIP.split(excerpt[2])
            pattern = "".join(f".{{{part}}}" if n % 2 else re.escape(part) for n, part in enumerate(parts))
            assert re.fullmatch(pattern, lines[position - 1].rstrip(), re.DOTALL), row
            shown.append(position)
        else:
            assert row.startswith("[")
            assert row.endswith(("]", "."))
    assert position == len(lines)
    return shown


def noise(count):
    """Routine lines, varied enough that folding can't show them all."""
    names = ("".join(letters) for letters in itertools.product("ghjklmnpqrstvwxz", repeat=4))
    return [f"processing src/{name}/unit.dat for the next stage" for name in itertools.islice(names, count)]
