"""Tells source, settings, prose and logs apart by what their lines look like, in no particular language."""

import enum
import re
from collections import Counter
from functools import cached_property
from itertools import pairwise

from interceptors.formats.colours import without_colours
from interceptors.formats.data import without_line_numbers

_WINDOWS, _WINDOW_CHARACTERS, _GLANCE_CHARACTERS = 16, 3000, 300
_PLAIN_LOG_SHARE = 0.9
_READ_CHARACTERS = 300
_PASSAGE_LINES = 70
_PARAGRAPH = 200
# A line that is longer was made by a program. Nobody edits it.
_LONGEST_CODE_LINE = 500


class Look(enum.Enum):
    REPORT = enum.auto()
    """What only a running program prints: a time, a level, a verdict, a diagnostic or a stack frame."""
    VALUE = enum.auto()
    """A comment, a literal or a bracket, which code and data both have."""
    CODE = enum.auto()
    SETTING = enum.auto()
    ACTIVITY = enum.auto()
    """It begins as progress does, such as "Compiling". Prose can begin so too."""
    PROSE = enum.auto()
    OTHER = enum.auto()


_KEYWORDS = (
    "import|from|package|use|using|include|require|module|namespace|def|defp|class|struct|enum|interface|trait"
    "|impl|type|func|fn|fun|function|sub|proc|let|var|val|const|local|export|public|private|static|if|elif|else"
    "|elsif|for|while|case|when|switch|try|catch|except|finally|with|return|raise|throw|yield|end|fi|done|esac"
    "|do|then|where|call|set|echo|assert|await|async|break|continue|pass|subroutine|integer|real"
)
_PATTERNS = {
    Look.REPORT: (
        r"\W{0,3}(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} +\d+ |[IWEF]\d{4} )?\d\d:\d\d:\d\d",
        r"(?:[^\t]++\t){2}\S?\d{4}-\d\d-\d\dT|[^\"]{0,80}\[\d\d/[A-Z][a-z]{2}/\d{4}[: ]",
        r"(?:[^\s\"'(=]++ ++){0,3}?\[?(?:INFO|DEBUG|TRACE|WARN(?:ING)?|ERROR|FATAL)\b[\]: ](?! *+[=(])",
        r"\[ *+\d++(?:%|/\d++)\]|#\d++ (?:\d++\.\d|\[|DONE|0x)|##\[|\[Pipeline\]|npm \w++ |==\d++==",
        r"(?:--- |=== )?(?:PASS(?:ED)?|FAIL(?:ED)?|RUN|SKIP)\b[: ]|(?:not )?ok[ \t]++[\w.]|[✓✔✗✘✕×●] ",
        r"[^\"'(=]*(?: (?:PASSED|FAILED|SKIPPED)\b|\.\.\. ?(?:ok|FAIL\w*+|ERROR)$|\[ *+\d++%\]$|\d%\|)",
        r"[\w./\\-]++(?::\d++(?::\d++)?:(?: |$)|\(\d++,\d++\): )|\d++:\d++ ++(?:error|warning)|--> \S++:\d",
        r"(?:error|warning|Error|Warning|fatal|panic)(?:\[\w++\])?: (?!.*[,;{(]$)",
        r"[\w.]*[a-z](?:Error|Exception): ",
        r"at \S.*:\d++\)?$|File \"[^\"]++\", line \d|Traceback \(most|E {3}|_{3,} \S.* _{3,}$|\d++\) \S",
        r"\+ [a-z./]\S*+ |.{0,80}\b\d++ (?:passed|failed|passing|failing)\b[^\"']*+$",
    ),
    Look.VALUE: (
        r"(?://|/\*|\*[ /]|\*$|--[ |]|;|%|#(?![a-z]|#* [A-Z])|<!--|[\"']{3}|\W*+$|==> .* <==$)",
        r"[\[{(]*+(?:[\"']|-?\d[\d.e+-]*+(?:,|$)|(?:true|false|null),?$)",
    ),
    Look.ACTIVITY: (
        r"\W{0,4}[A-Za-z][a-z]++(?<=ing|.ed) (?![-+:]?=|.*(?: = |[;{(,)]$|[a-z]{2}[.,;!?](?: |$)))",
    ),
    Look.CODE: (
        rf"(?:{_KEYWORDS})\b(?!(?: [a-z]++,?){{5}}|: )|#[a-z]++\b|@\w|\\[A-Za-z]|</?[A-Za-z][^>]*+(?:>|$)",
        r"(?:SELECT|FROM|WHERE|CREATE|ALTER|DROP|INSERT|UPDATE|(?:\w++ )?JOIN|GROUP|ORDER|AND)\b",
        r"(?:RUN|COPY|ENV) ",
        r"[\w$.\[\]\"'*&>@-]++(?:, ?[\w.]++)*+(?:: [\w\[\]., |]+)?"
        r" *+(?:[-+*/|&:?]?=|<-|::) *+(?![^\s=]++ \w++=)\S",
        r"[\w$.:>!&*-]++\(.*[),]$|[.)}\]]\w|\([a-z][\w-]*+[ )]|.*[{(\[\\]$|(?:[^;]++;){1,2}$",
        r".*(?:=>|->|\|>|:=|&&|\|\||\$[({]) ?\S",
    ),
    Look.SETTING: (r"(?:- )?[a-z_][\w./-]*+:(?: |$)|- \S++$|\[[\w. \"-]++\]$|\[\[[\w.]++\]\]$",),
    Look.PROSE: (r"#++ |[-*>] |\d++\. |\||```|(?:\S++ ){5}|.*[。、，]",),
}
_LOOKS = re.compile("|".join(f"(?P<{look.name}>{'|'.join(each)})" for look, each in _PATTERNS.items()))
_KEY_OR_CALL = re.compile(r"[\w.]++(?=(?: \d++)?: |\()")
_SENTENCE = re.compile(r"\s*+[^\"'\[{].*?(?: [^\W\d_]++,?){8}")
_NUMBERS = re.compile(r"[0-9a-f]{7,}+|\d++")


class LineMix:
    """Measures a sample of passages from all through a text, so the time does not grow with its size."""

    def __init__(self, text: str, window: int) -> None:
        self._lines = [line for passage in _windows(text, window) for line in passage if line.strip()]
        self._starts = [line.strip()[:_READ_CHARACTERS] for line in self._lines]
        looks = [_look(start, len(line)) for start, line in zip(self._starts, self._lines, strict=True)]
        # Settings and code don't keep beginning with one key or call at the margin, as printed records do.
        openings = [opening[0] if (opening := _KEY_OR_CALL.match(line)) else "" for line in self._lines]
        repeated = {key for key, count in Counter(filter(None, openings)).items() if 3 * count > len(looks)}
        self._looks = [
            Look.OTHER if opening in repeated and look is not Look.REPORT else look
            for opening, look in zip(openings, looks, strict=True)
        ]
        self.looks = Counter(self._looks)

    def share(self, *looks: Look) -> float:
        """The share of these looks among the lines, leaving out comments and literals."""
        telling = self.looks.total() - self.looks[Look.VALUE]
        return sum(self.looks[look] for look in looks) / max(telling, 1)

    @cached_property
    def variety(self) -> float:
        """The share of lines that differ in more than their numbers."""
        return len({_NUMBERS.sub("", start) for start in self._starts}) / max(len(self._lines), 1)

    @cached_property
    def records(self) -> float:
        """The share of lines like the last but for a name, or for a number that does not count up."""
        return sum(_is_next_record(*pair) for pair in pairwise(self._starts)) / max(len(self._lines), 1)

    @cached_property
    def source_passages(self) -> float:
        """The share of its passages that are code with no report in them, whatever the rest is."""
        starts = range(0, len(self._looks), _PASSAGE_LINES)
        passages = [Counter(self._looks[at : at + _PASSAGE_LINES]) for at in starts]
        pure = sum(not each[Look.REPORT] and 2 * each[Look.CODE] > _PASSAGE_LINES for each in passages)
        return pure / max(len(passages), 1)

    @cached_property
    def paragraphs(self) -> float:
        """The share of its characters that stand in long lines of words, as in an article with any markup."""
        long = (line for line in self._lines if len(line) > _PARAGRAPH and _SENTENCE.match(line, 0, 2000))
        return sum(map(len, long)) / max(sum(map(len, self._lines)), 1)


def line_mix(text: str) -> LineMix:
    """A glance is enough where nearly every line is a report, as in most logs."""
    glance = LineMix(text, _GLANCE_CHARACTERS)
    is_plain = glance.looks[Look.REPORT] > _PLAIN_LOG_SHARE * glance.looks.total()
    return glance if is_plain else LineMix(text, _WINDOW_CHARACTERS)


def _windows(text: str, size: int) -> list[list[str]]:
    if len(text) <= _WINDOWS * size:
        passages = [text]
    else:
        step = (len(text) - size) // (_WINDOWS - 1)
        cuts = (text[start : start + size] for start in range(0, step * _WINDOWS, step))
        passages = [cut[cut.find("\n") + 1 :].rpartition("\n")[0] or cut for cut in cuts]
    return [without_line_numbers(without_colours(passage).split("\n"))[0] for passage in passages]


def _is_next_record(before: str, line: str) -> bool:
    if _NUMBERS.sub("", before) != _NUMBERS.sub("", line):
        return before[:4] == line[:4]
    numbers = zip(_NUMBERS.findall(before), _NUMBERS.findall(line), strict=False)
    return any((len(new), new) < (len(old), old) for old, new in numbers)


def _look(start: str, length: int) -> Look:
    match = _LOOKS.match(start)
    look = Look[match.lastgroup or ""] if match else Look.OTHER
    return Look.OTHER if look is Look.CODE and length > _LONGEST_CODE_LINE else look
