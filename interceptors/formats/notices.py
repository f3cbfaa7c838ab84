"""What a client writes around a tool's output: status lines, notices of a cut, and appended rules."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

EDGE_LINES = 10
_EDGE_CHARACTERS = 3000
_LONGEST_STATUS = 700

_AMOUNT = r"\d[\d,.]{0,20} ?(?:more )?(?:char(?:acter)?s|bytes|tokens|lines|[KM]i?B)"
# A mark inside the text must give an amount, since programs also print such words about their own output.
_CUT_MARK = re.compile(
    rf"(?:…|\.\.\.|[\[<])[ .\[(<]{{0,6}}(?:[a-z ]{{0,20}}truncated[ :-]{{1,3}}{_AMOUNT}"
    rf"|{_AMOUNT} (?:were )?(?:truncated|elided))[^\n\]…\\]{{0,60}}?(?:\](?: ?\.\.\.)?|…|\.\.\.>?|>)",
    re.IGNORECASE,
)
_CUT_WORDS = ("runcated", "RUNCATED", "elided")
_MAX_MARKS = 200
_CUT_NOTICE = re.compile(
    r"(?<!full )\b(?:output|results?|content|response)s? (?:was |were |is |are |has been )?truncated"
    r"|\btruncated(?: output|: tool response| due to|\])|\w{0,20}truncated[\"']: ?true"
    rf"|\bshowing (?:the )?(?:(?:first|last) {_AMOUNT}|lines \d+-\d+ of \d+)"
    rf"|\bonly the (?:first|last) {_AMOUNT}"
    rf"|\boutput (?:is |was )?too (?:long|large)|{_AMOUNT} (?:available|elided)",
    re.IGNORECASE,
)
_STATUS = re.compile(
    r"\b(?:exit(?:ed)?|return)[ _]?(?:with )?(?:exit )?(?:code|status)"
    r"|\b(?:session|process|shell|task)[ _]?id\b"
    r"|\bP?G?P?ID:|\bpid\b|\btimed out\b|\b(?:still running|in (?:the )?background)\b"
    r"|\b(?:saved|written|stored) (?:to|at|in|as)\b[ :](?:the )?(?:file )?\S*[/\\]|\bfull output\b"
    r"|^</?[a-z_-]+>(?:.*</[a-z_-]+>)?$|^\[[^\[\]]+\]$|^\([^()]+\)$",
    re.IGNORECASE,
)
_LABELLED = re.compile(r"[A-Z][A-Za-z ]{1,30}:(?: .{0,200})?$")
_RULES_TAG = r"[\w-]{0,20}(?:reminder|metadata|instructions?|rules|details)"
_RULES_OPEN = re.compile(rf"\s*<({_RULES_TAG})>")
_RULES_CLOSE = re.compile(rf"</({_RULES_TAG})>\s*\Z")
_MAX_RULE_BLOCKS = 20


def cut_marks(text: str) -> list[re.Match[str]]:
    """The marks that stand where a client took something out of the middle, in order."""
    found = {}
    for word in _CUT_WORDS:
        for at in islice(_positions(text, word), _MAX_MARKS):
            if mark := _CUT_MARK.search(text, max(at - 60, 0), at + 120):
                found[mark.start()] = mark
    return [found[start] for start in sorted(found)]


def cut_notice(result: str) -> str:
    """The words in which a result says that it was cut before it reached us, or nothing."""
    if marks := cut_marks(result):
        return marks[0][0]
    head = result[:_EDGE_CHARACTERS].split("\n")[:EDGE_LINES]
    tail = result[-_EDGE_CHARACTERS:].rstrip().split("\n")[-EDGE_LINES:]
    # Inside a long line, only its very ends can be the client's.
    edges = [line if len(line) <= _LONGEST_STATUS else f"{line[:200]} {line[-300:]}" for line in head + tail]
    notice = _CUT_NOTICE.search("\n".join(edges))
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


def without_rules(result: str) -> tuple[str, str, str]:
    """Parts a result into the tagged blocks before it, itself, and those after it, such as a reminder."""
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


def _is_status(line: str) -> bool:
    return len(line) <= _LONGEST_STATUS and bool(_STATUS.search(line.strip()) or _CUT_NOTICE.search(line))


def _positions(text: str, word: str) -> Iterator[int]:
    at = text.find(word)
    while at >= 0:
        yield at
        at = text.find(word, at + 1)
