"""Opens a tool result: finds its bulk, and puts a digest in the bulk's place with all else intact.

Stored line numbers depend on what this module calls the text. Each version of its rules is a view, and an
artifact keeps the view that it was stored with. View 1 opens valid JSON. View 2 adds to it: it sets a
client's appended rules aside, decodes escaped text that view 1 leaves on one line, and limits how much can
pass for the client's own text.
"""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from interceptors.formats import escapes, notices, wrapper
from interceptors.formats.json_layout import lay_out
from interceptors.wire import exact_json, large_json
from storage.text import PIECE_SIZE, to_bytes, to_text

FIRST_VIEW, LATEST_VIEW = 1, 2

# What Hermes appends to a result. The first is the user speaking, so none of it is ever shortened.
_TRAILING_TEXT = re.compile(
    r"\n\n?\[(?:OUT-OF-BAND USER MESSAGE|Subdirectory context discovered: "
    r"|(?:Tool loop warning|Tool loop hard stop|Hint): [^\n]*+(?=\s*+\Z|\n\n\[))"
)
_TRAILING_START = re.compile(r"\n\[[HOST]")
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{"]|\[\s*-?\d[\d.]*,)')
_SMALL_BYTES = 600
_MAX_SMALL_FIELDS_BYTES = 2000
_SHORT_FIELD_BYTES = 100
_LONGEST_NOTE = 2000
_MAX_SECTIONS = 8
# Any output can imitate a client's marks. Hermes's own appended files have up to 8,000 characters each.
_MAX_CLIENTS_CHARACTERS = 30_000
_EXIT_CODES = ("exit_code", "exitCode", "returncode")
_EXIT_CODE_FIELD = re.compile(rf"""["'](?:{"|".join(_EXIT_CODES)})["']: ?(-?\d{{1,10}})[,}}]""")
# Escaped text is the bulk if no more than this stands around it, in all of its layers.
_MAX_AROUND_CHARACTERS, _MAX_LAYERS = 3000, 4

_Skeleton = list[bytes | None]
"""An envelope's JSON in pieces, with None where a section was taken out."""


@dataclass(frozen=True, slots=True)
class Section:
    name: str
    text: str
    unformatted: str
    """The text before any JSON in it was laid out."""
    is_string: bool = True
    """False for an array or an object."""


@dataclass(frozen=True)
class Envelope:
    before: str
    after: str
    sections: Sequence[Section]
    skeleton: _Skeleton = field(default_factory=list)
    """Empty where the result is plain text."""
    exit_code: int | None = None
    around: Sequence[str] = ()
    """Where the sections were decoded out of a text: what stood before each, and after the last."""
    view: int = FIRST_VIEW
    """The earliest view that gives this text."""
    as_one: "Envelope | None" = None
    """The same result with all of its JSON as one section. Set where sections would split up its records."""

    @property
    def text(self) -> str:
        """The text view, to which line numbers refer."""
        return _under_headings([(section.name, section.text) for section in self.sections])

    @property
    def unformatted(self) -> str:
        return _under_headings([(section.name, section.unformatted) for section in self.sections])

    @property
    def frame(self) -> str:
        """All of the result but its text."""
        skeleton = to_text(b"".join(filter(None, self.skeleton)))
        return "\n".join([self.before, *self.around, skeleton, self.after])

    def for_data(self) -> "Envelope":
        return self.as_one or self

    def cost(self, text: str) -> int:
        """The characters that `text` takes up in a digest's place."""
        return len(exact_json.dump_text(text)) - 2 if self.skeleton else len(text)

    def payload(self, digest: str) -> str:
        """What the budget applies to: the digest in its JSON, if it has any."""
        if self.before.strip():
            digest = wrapper.defuse(digest)
        pointer = f"[toolweir] Shortened together with {self.sections[0].name}, above."
        if self.around:
            first, *others = map(wrapper.defuse, self.around) if self.before.strip() else self.around
            digest = f"{first}{chr(10) * bool(first)}{digest}\n{pointer.join(others)}"
        if not self.skeleton:
            return digest
        fillings = iter([digest, *[pointer] * (len(self.sections) - 1)])
        return to_text(b"".join(piece or exact_json.dump(next(fillings)) for piece in self.skeleton))

    def close(self, digest: str) -> str:
        return self.before + self.payload(digest) + self.after


def open_envelope(result: str, view: int = LATEST_VIEW) -> Envelope:
    if view <= FIRST_VIEW:
        return _open(result)
    before, middle, after = notices.without_rules(result)
    # A wrapper must stay closed around all that came from outside, whatever that looks like.
    if (before or after) and not wrapper.opening_of(result):
        envelope = _with_rules(_open(middle), before, after)
    else:
        envelope = _open(result)
    if len(envelope.before) + len(envelope.after) > _MAX_CLIENTS_CHARACTERS:
        envelope = _open_as_text(result)
    for _ in range(_MAX_LAYERS):
        if not (decoded := _decoded(envelope)):
            break
        envelope = decoded
    return envelope


def digest_in(shown: str) -> str:
    """The digest's own text, out of the JSON and the wrapper that a model got it in."""
    start = shown.find('"[toolweir] The proxy')
    if start < 0 or wrapper.unwrap(shown)[1].startswith("[toolweir]"):
        return open_envelope(shown).text
    return exact_json.as_text(exact_json.load(to_bytes(shown[start : exact_json.value_end(shown, start)])))


def _under_headings(sections: Sequence[tuple[str, str]]) -> str:
    if len(sections) == 1:
        return sections[0][1]
    return "".join(f"==> {name} <==\n{text.removesuffix(chr(10))}\n" for name, text in sections)


def _open(result: str) -> Envelope:
    opening, payload, closing = wrapper.unwrap(result)
    end = _trailing_text_start(payload)
    with contextlib.suppress(ValueError):
        return _open_json(opening, payload, closing, end)
    text = payload[:end]
    return Envelope(opening, payload[end:] + closing, [Section("", text, text)])


def _open_as_text(result: str) -> Envelope:
    opening, payload, closing = wrapper.unwrap(result)
    if len(closing) > _MAX_CLIENTS_CHARACTERS:
        payload, closing = payload + closing, ""
    near = max(len(payload) + len(closing) - _MAX_CLIENTS_CHARACTERS, 0)
    text = payload[: near + _trailing_text_start(payload[near:])]
    return Envelope(opening, payload[len(text) :] + closing, [Section("", text, text)], view=LATEST_VIEW)


def _with_rules(envelope: Envelope, before: str, after: str) -> Envelope:
    as_one = envelope.as_one and _with_rules(envelope.as_one, before, after)
    before, after = before + envelope.before, envelope.after + after
    return replace(envelope, before=before, after=after, view=LATEST_VIEW, as_one=as_one)


def _decoded(envelope: Envelope) -> Envelope | None:
    """The envelope with one more layer of escapes opened, if its one section is little but escaped text."""
    if len(envelope.sections) > 1 or not envelope.sections[0].is_string:
        return None
    text = envelope.sections[0].unformatted
    quoted = list(islice(escapes.quoted_texts(text), _MAX_SECTIONS + 1))
    outside = len(text) - sum(each.end - each.start for each in quoted) + sum(map(len, envelope.around))
    if not 0 < len(quoted) <= _MAX_SECTIONS or outside > min(_MAX_AROUND_CHARACTERS, len(text) // 2):
        return None
    edges = [0, *(edge for each in quoted for edge in (each.start, each.end)), len(text)]
    around = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    if envelope.around:
        around[0], around[-1] = envelope.around[0] + around[0], around[-1] + envelope.around[1]
    sections = [_text_section(each.name, escapes.unescape(text[each.start : each.end])) for each in quoted]
    if _split_up_records(sections):
        return None
    exit_code = envelope.exit_code
    if exit_code is None and (code := _EXIT_CODE_FIELD.search("".join(around))):
        exit_code = int(code[1])
    return replace(
        envelope, sections=sections, around=around, exit_code=exit_code, view=LATEST_VIEW, as_one=None
    )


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
    short = ((name, value) for name, value in fields.items() if len(name) + len(value) <= _SHORT_FIELD_BYTES)
    labels = [b"%b: %b, " % (exact_json.dump(name), value) for name, value in islice(short, _MAX_SECTIONS)]
    whole = payload if not trailing.strip() else payload[:end]

    def as_one(text: str) -> Envelope:
        section = Section("", text, whole, is_string=False)
        return Envelope(before, after, [section], [b"{", *labels, b'"toolweir": ', None, b"}"], exit_code)

    # Deeper carving keeps more small fields in place, such as each fetched page's URL and title.
    for depth in (4, 1):
        skeleton: _Skeleton = []
        bulk = _carve(raw, "", depth, skeleton)
        kept = sum(map(len, filter(None, skeleton)))
        if 0 < len(bulk) <= _MAX_SECTIONS and 0 < kept <= _MAX_SMALL_FIELDS_BYTES:
            carved = Envelope(before, after, [_section(*part) for part in bulk], skeleton, exit_code)
            return replace(carved, as_one=as_one(whole)) if _split_up_records(carved.sections) else carved
    return as_one(_text_section("", whole).text)


def _split_up_records(sections: Sequence[Section]) -> bool:
    """Several pieces of JSON are likelier to be fields of records than outputs side by side."""
    return len(sections) > 1 and any(_JSON_START.match(section.unformatted) for section in sections)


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
    return Section(name, lay_out(raw), to_text(raw), is_string=False)


def _text_section(name: str, text: str) -> Section:
    """The text as it is, unless it is minified JSON, whose one line nobody could cite or page."""
    line = text.strip()
    if line[:1] in ("{", "[") and "\n" not in line:
        with contextlib.suppress(ValueError):
            return Section(name, lay_out(to_bytes(line)), text)
    return Section(name, text, text)
