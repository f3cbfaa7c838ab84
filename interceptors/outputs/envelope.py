"""Opens a tool result: finds its bulk, and puts a digest in the bulk's place with all else intact.

Stored line numbers depend on what this module calls the text. A change to that needs a new
VIEW_VERSION; artifacts keep the view that they were stored with.
"""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from interceptors import exact_json
from interceptors.outputs import large_json, wrapper
from interceptors.outputs.json_layout import lay_out
from storage.text import PIECE_SIZE, to_bytes, to_text

VIEW_VERSION = 1

# What Hermes appends to a result. The first is the user speaking, so none of it is ever shortened.
_TRAILING_TEXT = re.compile(
    r"\n\n?\[(?:OUT-OF-BAND USER MESSAGE|Subdirectory context discovered: "
    r"|(?:Tool loop warning|Tool loop hard stop|Hint): [^\n]*+(?=\s*+\Z|\n\n\[))"
)
_TRAILING_START = re.compile(r"\n\[[HOST]")
_SMALL_BYTES = 600
_MAX_SMALL_FIELDS_BYTES = 2000
_SHORT_FIELD_BYTES = 100
_LONGEST_NOTE = 2000
_MAX_SECTIONS = 8
_EXIT_CODES = ("exit_code", "exitCode", "returncode")

_Skeleton = list[bytes | None]
"""An envelope's JSON in pieces, with None where a section was taken out."""


@dataclass(frozen=True, slots=True)
class Section:
    name: str
    text: str


@dataclass(frozen=True)
class Envelope:
    before: str
    after: str
    sections: Sequence[Section]
    skeleton: _Skeleton = field(default_factory=list)
    """Empty where the result is plain text."""
    exit_code: int | None = None

    @property
    def text(self) -> str:
        """The text view, to which line numbers refer."""
        if len(self.sections) == 1:
            return self.sections[0].text
        return "".join(f"==> {s.name} <==\n{s.text.removesuffix(chr(10))}\n" for s in self.sections)

    def cost(self, text: str) -> int:
        """The characters that `text` takes up in a digest's place."""
        return len(to_text(exact_json.dump(text))) - 2 if self.skeleton else len(text)

    def payload(self, digest: str) -> str:
        """What the budget applies to: the digest in its JSON, if it has any."""
        if self.before.strip():
            digest = wrapper.defuse(digest)
        if not self.skeleton:
            return digest
        pointer = f"[toolweir] Shortened together with {self.sections[0].name}, above."
        fillings = iter([digest, *[pointer] * (len(self.sections) - 1)])
        return to_text(b"".join(piece or exact_json.dump(next(fillings)) for piece in self.skeleton))

    def close(self, digest: str) -> str:
        return self.before + self.payload(digest) + self.after


def open_envelope(result: str) -> Envelope:
    opening, payload, closing = wrapper.unwrap(result)
    end = _trailing_text_start(payload)
    with contextlib.suppress(ValueError):
        return _open_json(opening, payload, closing, end)
    return Envelope(opening, payload[end:] + closing, [Section("", payload[:end])])


def digest_in(shown: str) -> str:
    """The digest's own text, out of the JSON and the wrapper that a model got it in."""
    if (start := shown.find('"[toolweir] The proxy')) >= 0 and not wrapper.unwrap(shown)[1].startswith(
        "[toolweir]"
    ):
        return exact_json.as_text(
            exact_json.load(to_bytes(shown[start : exact_json.value_end(shown, start)]))
        )
    return open_envelope(shown).text


def _trailing_text_start(payload: str) -> int:
    for near in range(0, len(payload), PIECE_SIZE):
        for found in _TRAILING_START.finditer(payload, near, near + PIECE_SIZE + 2):
            if _TRAILING_TEXT.match(payload, found.start()):
                return found.start() - payload.endswith("\n", 0, found.start())
    return len(payload)


def _open_json(opening: str, payload: str, closing: str, likely_end: int) -> Envelope:
    """Raises ValueError unless the payload is one JSON object or array, perhaps with a note after it."""
    start = len(payload) - len(payload.lstrip())
    if payload[start : start + 1] not in ("{", "["):
        raise ValueError("not JSON")
    end = len(payload[:likely_end].rstrip())
    raw = to_bytes(payload[start:end])
    if not large_json.is_plain_value(raw):
        end = exact_json.value_end(payload, start)
        raw = to_bytes(payload[start:end])
    trailing = payload[end:]
    if not _TRAILING_TEXT.match(trailing) and (
        len(trailing) > min(end, _LONGEST_NOTE) or _starts_with_json(trailing)
    ):
        raise ValueError("the JSON is only the first line of the text")

    before, after = opening + payload[:start], trailing + closing
    fields = large_json.members(raw) if raw.startswith(b"{") else {}
    codes = (exact_json.load(fields[name]) for name in _EXIT_CODES if 0 < len(fields.get(name, b"")) < 12)
    exit_code = next((code for code in codes if type(code) is int), None)
    # Deeper carving keeps more small fields in place, such as each fetched page's URL and title.
    for depth in (4, 1):
        skeleton: _Skeleton = []
        bulk = _carve(raw, "", depth, skeleton)
        kept = sum(map(len, filter(None, skeleton)))
        if 0 < len(bulk) <= _MAX_SECTIONS and 0 < kept <= _MAX_SMALL_FIELDS_BYTES:
            return Envelope(before, after, [_section(*part) for part in bulk], skeleton, exit_code)

    short = ((name, value) for name, value in fields.items() if len(name) + len(value) <= _SHORT_FIELD_BYTES)
    labels = [b"%b: %b, " % (exact_json.dump(name), value) for name, value in islice(short, _MAX_SECTIONS)]
    whole = _text_section("", payload if not trailing.strip() else payload[:end])
    return Envelope(before, after, [whole], [b"{", *labels, b'"toolweir": ', None, b"}"], exit_code)


def _starts_with_json(text: str) -> bool:
    text = text.lstrip()
    with contextlib.suppress(ValueError):
        return text[:1] in ("{", "[") and exact_json.value_end(text) > 0
    return text.startswith("{")  # JSON lines that were cut short


def _carve(raw: bytes, name: str, depth: int, skeleton: _Skeleton) -> list[tuple[str, bytes]]:
    """Add `raw` to the skeleton, and return the large values that were left out of it."""
    if len(raw) <= _SMALL_BYTES:
        skeleton.append(raw)
        return []
    parts = _parts(raw, name) if depth else []
    if not parts:
        skeleton.append(None)
        return [(name, raw)]

    bulk = []
    for number, (label, path, value) in enumerate(parts):
        skeleton.append((b", " if number else raw[:1]) + label)
        bulk += _carve(value, path, depth - 1, skeleton)
    skeleton.append(raw[-1:])
    return bulk


def _parts(raw: bytes, name: str) -> list[tuple[bytes, str, bytes]]:
    """Each part's label, path and value, if any is large. A long array is not taken apart."""
    if raw.startswith(b"{"):
        members = large_json.members(raw)
        if any(len(value) > _SMALL_BYTES for value in members.values()):
            return [(exact_json.dump(k) + b": ", f"{name}.{k}" if name else k, v) for k, v in members.items()]
    elif raw.startswith(b"["):
        items = list(islice(large_json.items(raw), _MAX_SECTIONS + 1))
        if len(items) <= _MAX_SECTIONS and any(len(value) > _SMALL_BYTES for value in items):
            return [(b"", f"{name}[{number}]", value) for number, value in enumerate(items)]
    return []


def _section(name: str, raw: bytes) -> Section:
    name = " ".join(name.split())[:80]
    if raw.startswith(b'"'):
        return _text_section(name, large_json.text_of(raw))
    return Section(name, lay_out(raw))


def _text_section(name: str, text: str) -> Section:
    """The text as it is, unless it is minified JSON, whose one line nobody could cite or page."""
    line = text.strip()
    if line[:1] in ("{", "[") and "\n" not in line:
        with contextlib.suppress(ValueError):
            return Section(name, lay_out(to_bytes(line)))
    return Section(name, text)
