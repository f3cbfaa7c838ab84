"""What a client writes around a tool's output: status lines, notices of a cut, and appended rules."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

EDGE_LINES = 10
_EDGE_CHARACTERS = 3000
_LONGEST_STATUS = 700

_AMOUNT = r"\d[\d,.]{0,20}+ ?(?:more )?(?:char(?:acter)?s|bytes|tokens|lines|[KM]i?B)"
_CUT_WORD = r"(?:truncated|elided|clipped|omitted)"
# A mark on a line of its own is set off at both ends, unlike "... 12 common frames omitted". Without dots,
# "omitted" is too common to be sure of.
_CUT_LINE = re.compile(
    rf"(?:…|\.\.\.|[\[<(](?!.*omitted)|[\[<(] ?\.\.\.).{{0,60}}{_CUT_WORD}.{{0,70}}(?:…|\.\.\.|[\]>)])",
    re.IGNORECASE,
)
# Inside a line it must give an amount, since texts also quote such words.
_CUT_MARK = re.compile(
    rf"(?:…|\.\.\.|[\[<])[ .\[(<]{{0,6}}(?:[a-z ]{{0,20}}truncated[ :-]{{1,3}}{_AMOUNT}"
    rf"|{_AMOUNT} (?:were )?(?:truncated|elided))[^\n\]…\\]{{0,60}}?(?:\](?: ?\.\.\.)?|…|\.\.\.>?|>)",
    re.IGNORECASE,
)
_CUT_WORDS = ("runcated", "RUNCATED", "elided", "clipped", "omitted", "OMITTED")
_MAX_MARKS = 200
_LONGEST_MARK = 150
# A client keeps a head and a tail, so its mark is not near either end of what is left.
_EDGE_SHARE = 0.15
_CUT_FIELD = re.compile(r"""\w{0,20}truncated["']: ?true""", re.IGNORECASE)
_NOTICE_WORDS = ("truncated", "showing ", "only the ", " too l", " available", " elided")
_CUT_NOTICE = re.compile(
    r"\b(?:(?<!full )(?:output|results?|content|response)s? (?:was |were |is |are |has been )?truncated"
    r"|truncated(?: output|: tool response| due to|\])"
    rf"|showing (?:the )?(?:(?:first|last) {_AMOUNT}|lines \d+-\d+ of \d+)"
    rf"|only the (?:first|last) {_AMOUNT}"
    rf"|output (?:is |was )?too (?:long|large))|{_AMOUNT} (?:available|elided)",
    re.IGNORECASE,
)
_STATUS = re.compile(
    r"\b(?:(?:exit(?:ed)?|return)[ _]?(?:with )?(?:exit )?(?:code|status)"
    r"|(?:session|process|shell|task)[ _]?id\b"
    r"|P?G?P?ID:|pid\b|timed out\b|(?:still running|in (?:the )?background)\b"
    r"|(?:saved|written|stored) (?:to|at|in|as)\b[ :](?:the )?(?:file )?\S*[/\\]|full output\b)",
    re.IGNORECASE,
)
_ENCLOSED = re.compile(r"(?i)</?[a-z_-]+>(?:.*</[a-z_-]+>)?|\[[^\[\]]+\]|\([^()]+\)")
# A line of JSON or of a diff is the output's own, whatever it says.
_IN_THE_OUTPUT = re.compile(r"""\s*+\{?"|[-+][^-]""")
_QUOTES_THE_USER = re.compile(
    r"(?i)\s*(?:error: )?(?:the )?user (?:has |had )?"
    r"(?:said|says|answered|approved|rejected|denied|declined|doesn't want)"
)
_STATUS_LINES = 4
_IS_NUMBERED = re.compile(r"\s|\S*\d[→|\t:-]")
_LABELLED = re.compile(r"[A-Z][A-Za-z ]{1,30}:(?: .{0,200})?$")
_RULES_TAG = r"[\w-]{0,20}(?:reminder|metadata|instructions?|rules|details)"
_RULES_OPEN = re.compile(rf"\s*<({_RULES_TAG})>")
_RULES_CLOSE = re.compile(rf"</({_RULES_TAG})>\s*\Z")
_MAX_RULE_BLOCKS = 20


def cut_marks(text: str) -> list[re.Match[str]]:
    """The marks that stand where a client took something out of the middle, in order."""
    marks = (_mark_at(text, at) for word in _CUT_WORDS for at in islice(_positions(text, word), _MAX_MARKS))
    found = {mark.start(): mark for mark in marks if mark}
    return [found[start] for start in sorted(found)]


def cut_notice(text: str, around: str) -> str:
    """The words in which a result says that it was cut before it reached us, or nothing.

    `around` is all of the result but its text.
    """
    if marks := cut_marks(text) or cut_marks(around):
        return marks[0][0]
    head = text[:_EDGE_CHARACTERS].split("\n")[:EDGE_LINES]
    tail = text[-_EDGE_CHARACTERS:].rstrip().split("\n")[-EDGE_LINES:]
    edges = [line for line in head + tail if len(line) <= _LONGEST_STATUS and not _IN_THE_OUTPUT.match(line)]
    around = around[:_EDGE_CHARACTERS]
    notice = _cut_notice_in("\n".join([around, *edges])) or _CUT_FIELD.search(around)
    return notice[0] if notice else ""


def status_lines(lines: Sequence[str]) -> list[int]:
    """The lines near either end that the client may have written, the surest first.

    A wrong guess only shows a line that was not needed, so the guess is generous.
    """
    start = [index for index in range(min(EDGE_LINES, len(lines))) if lines[index].strip()]
    end = [index for index in reversed(range(len(lines))[-EDGE_LINES:]) if lines[index].strip()]
    sure = [index for index in end + start if _is_status(lines[index])]
    labelled = [
        index for edge in (end, start) for index in takewhile(lambda at: _LABELLED.match(lines[at]), edge)
    ]
    outermost = [index for index in end[:1] + start[:1] if len(lines[index]) <= _LONGEST_STATUS]
    return list(dict.fromkeys(sure + labelled + outermost))


def certain_status_lines(lines: Sequence[str]) -> list[int]:
    """The same, for where each wrong guess has a price."""
    edges = sorted({*range(len(lines))[:_STATUS_LINES], *range(len(lines))[-_STATUS_LINES:]})
    return [at for at in edges if not _IS_NUMBERED.match(lines[at]) and _is_status(lines[at])]


def has_only_the_clients_words(result: str) -> bool:
    """Such as a reminder, or what the user said on refusing a call."""
    start = result[:_LONGEST_STATUS]
    return bool(
        _QUOTES_THE_USER.match(start)
        or (
            _RULES_OPEN.match(start)
            and _RULES_CLOSE.search(result[-100:])
            and not without_rules("\n\n" + result)[1].strip()
        )
    )


def without_rules(result: str) -> tuple[str, str, str]:
    """Splits a result in three: the client's tagged blocks before it, the output, and those after it."""
    start, end = 0, len(result)
    for _ in range(_MAX_RULE_BLOCKS):
        closing = _RULES_CLOSE.search(result, max(end - 100, start), end)
        opening = _RULES_OPEN.match(result, start, end)
        if closing and (at := result.rfind(f"\n<{closing[1]}>", start, end)) > start:
            end = at
        elif opening and (at := result.find(f"</{opening[1]}>\n", start, end - 100)) > 0:
            start = result.index("\n", at) + 1
        else:
            break
    return result[:start], result[start:end], result[end:]


def _mark_at(text: str, at: int) -> re.Match[str] | None:
    near = max(at - _LONGEST_MARK, 0)
    start = text.rfind("\n", near, at) + 1
    end = text.find("\n", at, at + _LONGEST_MARK)
    if (start or not near) and end > 0 and (line := _CUT_LINE.fullmatch(text, start, end)):
        return line
    mark = _CUT_MARK.search(text, max(at - 60, 0), at + _LONGEST_MARK)
    return mark if mark and _EDGE_SHARE < at / len(text) < 1 - _EDGE_SHARE else None


def _is_status(line: str) -> bool:
    if len(line) > _LONGEST_STATUS:
        return False
    return bool(_STATUS.search(line.strip()) or _ENCLOSED.fullmatch(line.strip()) or _cut_notice_in(line))


def _cut_notice_in(text: str) -> re.Match[str] | None:
    """Looking for its words first takes a tenth of the time."""
    return _CUT_NOTICE.search(text) if any(map(text.lower().__contains__, _NOTICE_WORDS)) else None


def _positions(text: str, word: str) -> Iterator[int]:
    at = text.find(word)
    while at >= 0:
        yield at
        at = text.find(word, at + 1)
