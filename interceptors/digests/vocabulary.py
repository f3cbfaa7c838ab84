"""What part a line plays in a log, judged by the conventions that most programs share.

Lines are untrusted, so only their starts are read, and repeats in patterns don't give back what they take.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from interceptors.digests.roles import LineRole, compile_rules
from interceptors.digests.scanner import Scanner

JUDGED_CHARACTERS = 320

_COMMON_RULES = {
    LineRole.BLANK: [r"[\W_]*+$"],
    LineRole.PASS: [
        r"ERROR SUMMARY: 0 ",
        r"ok\s",
        r"(?:PASS(?:ED)?|SKIP(?:PED)?|XFAIL|XPASS)\b",
        r"[✓✔√○↓]",
        r"(?:===|---) (?:RUN|PAUSE|CONT|NAME|PASS|SKIP)",
        r"[\[(] *+(?i:ok|run|pass(?:ed)?|skip(?:ped)?) *+[\])]",
        r"Start ++\d++: \S++$",
        r"# (?:Subtest: |X?(?:FAIL|PASS): ++0$|ERROR: 0$)",
    ],
    LineRole.CODE: [r">?\s*+\d*+\s*+[|│](?:$|\s(?!.*[|│]$))", r"\+\++ ", r"\+ [a-z./]"],
    LineRole.FRAME: [
        r"at\s\S.*(?::\d++|\)|>)\.?\s*+\{?$",
        r'File "[^"]++", line \d',
        r"#\d++\s++0x|(?:at|by) 0x",
        r"from \S+:\d++:in\b",
        r"\S+\.go:\d++(?: \+0x\w++)?$",
        r"\.\.\. \d++ (?:more|common)",
    ],
    LineRole.NOISE: [
        r"\[[-=]{5,}+\] ",
        r"● Console$",
        r"(?:DEBUG|TRACE)\b",
        r"[^\x00-\x08\ufffd]{0,40}+(?:[\x00-\x08\ufffd][^\x00-\x08\ufffd]{0,40}+){3}",
    ],
}
_COMMON = compile_rules(_COMMON_RULES)
_PASSED_AT_END = re.compile(
    r"(?:\.\.\.? ?(?:ok|OK|ignored|skipped|[Pp]assed|Skipped|expected failure)"
    r"|\s(?:PASSED|SKIPPED|XFAIL|XPASS)|\.\.\s++Passed)(?:$|[ ,])|:PASS$"
)
_ALONE, _ENDS = r"(?:^|[^\w/.=-])", r"(?:$|[^\w/=.-]|\.(?:$|\W))"
_COUNT = r"(?:^|[^\w.:#/-])"
_COUNTED = r"(?:(?:tests?|specs?|suites?|checks?|files?|examples?) )?"
_LINE_OPENS = r"(?:^\s*|^npm |\d\s\s+)"
_TROUBLE_WORDS = (
    r"failed|failing|cannot|can't|could not|couldn't|unable to|not found|no such|denied|refused|timed out",
    r"mismatch(?:ed)?|conflict(?:s|ing)?|incompatible|aborted|crashed|corrupt(?:ed)?|deadlock|exceed(?:ed|s)",
    r"un(?:expected|resolved|authorized|handled|caught)|does not (?:exist|match|meet)|did not|forbidden",
    r"rejected|cancell?ed|terminated|not (?:met|allowed|permitted)|vulnerabilit(?:y|ies)|violations?",
    r"fehlgeschlagen|échec",
)
_WORDS: Scanner[LineRole | str] = Scanner(
    {
        LineRole.BAD_SUMMARY: [
            rf"{_COUNT}[1-9]\d* (?:of \d+ )?{_COUNTED}(?:failed|failing|failures?|errors?|problems?)"
            r"(?:$|[^\w: ]|:$|:[^ ]|: [^a-z]| \D)",
            r"\b(?:[Ff]ail(?:ures|ed)?|[Ee]rrors|FAIL)(?:: *|=| )[1-9]\d*(?:[,.)]| [|\]]| *$)",
            r"BUILD FAIL|^\W*Result: FAIL|^Finished: (?:FAILURE|UNSTABLE|ABORTED)",
        ],
        LineRole.GOOD_SUMMARY: [
            rf"{_COUNT}\d+ {_COUNTED}(?:passed|passing|assertions|failures|failed)\b",
            r"^\W*(?:Found )?0 errors|^Ran \d+ test|\bTests run: \d|^OK(?:$| \()|% tests passed",
            r"BUILD SUCCESS|^Result: PASS|^Finished: SUCCESS|^Job succeeded",
            r"^All (?:tests|checks) (?:passed|successful)|^Success(?::|fully)",
        ],
        LineRole.EXIT: [
            r"(?i)^(?:\W*[a-z]+\W*)?(?:(?:the )?(?:process|command|job|script|build|bash)\b[a-z :]*)?"
            r"\bexit(?:ed|ing)? (?:with )?(?:code|status):? '?[1-9]\d*\W*$"
        ],
        LineRole.FAILURE: [
            rf"{_ALONE}FAIL(?:ED|URE)?{_ENDS}",
            r"^\s*(?:not ok\b|✗|✘|✕|✖|×|❌|● |• Failure|#?\s*Fail(?:ed test|ure\b))",
            r"^\s*[\[(] *(?i:fail(?:ed)?) *[\])]",
            r"(?:\.\.\. ?|\*\*\*|\()(?:Failed|failed|Timeout|ERROR|Exception)\b",
        ],
        LineRole.ERROR: [
            rf"{_ALONE}(?i:error|fatal|panic|exception|critical|erreur|fehler|errore)"
            r"(?:\[\w+\]| [A-Z]+\d+)? ?[:!]",
            rf"{_ALONE}(?:ERROR|FATAL|CRITICAL|SEVERE|PANIC|ERR){_ENDS}",
            r"\[(?i:err|error|fatal|crit|emerg)\]|\bERR_[A-Z]|DATA RACE",
            r"(?:错误|エラー|ошибка|Ошибка)(?::|：)",
            rf"{_LINE_OPENS}(?:[Ee]rror|[Ff]atal|[eE]:)\s",
            r'(?:level|severity)"?[=:] ?"?(?i:error|fatal|crit)',
            r"(?:^|[^\w(])[A-Z]\w*(?:Error|Exception|Failure|Fault)(?::|$| \[| in | at )",
        ],
        LineRole.WARNING: [
            rf"{_ALONE}(?i:warning|warn|warnung)(?:\[\w+\]| [A-Z]*\d+| messages?)? ?[:!\]]",
            rf"{_ALONE}WARN(?:ING)?{_ENDS}|\wWarning:|⚠|警告",
            rf"{_LINE_OPENS}(?:[Ww]arning|warn|[wW]:)\s",
            r'(?:level|severity)"?[=:] ?"?(?i:warn)',
        ],
        "chatter": [rf"{_ALONE}(?:INFO|DEBUG|TRACE){_ENDS}", r'level"?[=:] ?"?(?:info|debug|trace)|: note: '],
        "crash": [
            r"(?i)^\W*invalid (?:read|write|free)|definitely lost in|uninitiali[sz]ed value|memory leaks?\b",
            r"(?i)segmentation fault|core dumped|panicked at|out of memory|oom.?kill|no space left",
            r"(?i)(?:^|: |\d )killed\b|\bsig(?:segv|abrt|kill|bus|term)\b|assertion\b.*\bfailed",
            r"(?i)undefined (?:reference|symbol)|multiple definition|command not found|: \*\*\* ",
            r"(?i)^traceback \(|exit(?:ed|ing)? (?:with )?(?:code|status):? [1-9]",
        ],
        LineRole.DETAIL: [
            r"(?i)^\W*(?:(?:expected|actual|got|want|assert)\b|(?:received|left|right)(?: ?[:=]| [a-z]))",
            r"(?i)\bexpected\b.*\b(?:got|but|found|to)\b|\bgot\b.*\bwant",
        ],
        LineRole.TROUBLE: [rf"(?i){_ALONE}(?:{'|'.join(_TROUBLE_WORDS)}){_ENDS}", "失败|失敗"],
        LineRole.TITLE: [
            r"^(?:={2,}>?|-{2,}|_{3,}|(?:─){2,}|\*{3,}|#{2,}) \S.*(?:[=_*#-]|─){2}$",
            r"^(?:==>|##\[group\]|> Task )",
        ],
        LineRole.MENTION: [
            rf"(?i){_ALONE}(?:errors?|fail(?:s|ures?)?|exception|warnings?|deprecated|invalid|missing|timeout"
            rf"|unknown|critical|unsupported){_ENDS}"
        ],
    }
)
_LABELS = (LineRole.ERROR, LineRole.WARNING, "chatter")
_DECISIVE: Sequence[tuple[LineRole, Sequence[LineRole]]] = (
    (LineRole.BAD_SUMMARY, ()),
    (LineRole.EXIT, ()),
    (LineRole.GOOD_SUMMARY, (LineRole.ERROR,)),
    (LineRole.FAILURE, (LineRole.WARNING,)),
)
"""Roles that come before a line's label, each with the labels that still overrule it."""
_UNLABELLED = (LineRole.DETAIL, LineRole.TROUBLE, LineRole.TITLE, LineRole.MENTION)
_ROLE_NAMED: dict[str | None, LineRole] = {role.name: role for role in LineRole}
# How much a matched line counts toward naming a digest after its handler. Reports count most.
_CREDIT = {LineRole.ERROR: 3000, LineRole.FAILURE: 3000, LineRole.DETAIL: 1000, LineRole.NOISE: 1}


class Vocabulary:
    def __init__(self, handlers_rules: Mapping[str, re.Pattern[str]] = {}) -> None:
        """The handlers' rules, by handler, are tried in their order and before the common ones."""
        self._rules = [*handlers_rules.items(), ("", _COMMON)]
        self.credit: Counter[str] = Counter()

    def role(self, line: str) -> LineRole:
        might_pass = "PASS" in line or "SKIP" in line or ".." in line or "XFAIL" in line
        if might_pass and _PASSED_AT_END.search(line[-120:]):
            return LineRole.PASS
        line = line[:JUDGED_CHARACTERS]
        start = line.lstrip()
        for handler, rules in self._rules:
            if rule := rules.match(start):
                role = _ROLE_NAMED[rule.lastgroup]
                self.credit[handler] += _CREDIT.get(role, 30)
                return role
        found = _WORDS.found_in(line)
        return _by_words(line, found) if found else LineRole.PLAIN


def _by_words(line: str, found: set[LineRole | str]) -> LineRole:
    labels = [label for label in _LABELS if label in found]
    if len(labels) > 1:  # the first is the line's own, and the others are quoted
        labels.sort(key=lambda label: _WORDS.position(label, line))
    label = labels[0] if labels else None
    for role, unless in _DECISIVE:
        if role in found and label not in unless:
            return role
    if isinstance(label, LineRole):
        return label
    if label == "chatter" and not found.isdisjoint(["crash", LineRole.DETAIL, LineRole.TROUBLE]):
        return LineRole.MENTION
    if "crash" in found:
        return LineRole.ERROR
    return next((role for role in _UNLABELLED if role in found), LineRole.PLAIN)
