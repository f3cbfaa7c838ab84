"""Compilers, type checkers, linters and formatters. Most say "error" by themselves; this covers the rest."""

import re

from interceptors.digests.log import Log, LogHandler
from interceptors.digests.roles import LineRole

_SYSTEM_HEADER = re.compile(r"(?:/usr|/opt|/Library|/Applications)\S*/include/")
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@|Diff in \S+")


def _refine_compiler(log: Log) -> None:
    """An error inside a system header only follows from one in the project's code."""
    for index in log.document.matching(_SYSTEM_HEADER):
        log.weights[index] *= 0.6


def _refine_formatter(log: Log) -> None:
    """A formatter's diff quotes source: its first changes show the fault, and its words report nothing."""
    bodies, end = log.document.bodies, 0
    for start in log.document.matching(_HUNK):
        if start >= end:
            end = start + 1
            while end < len(bodies) and bodies[end][:1] in " +-" and not bodies[end].startswith("--- "):
                end += 1
            log.recast(range(start + 1, end), LineRole.CODE)
            changes = [index for index in range(start, end) if bodies[index][:1] in "+-"]
            log.recast(changes[:4], LineRole.DETAIL)


C_COMPILER = {  # GCC and Clang, with make, CMake, ninja and configure around them
    LineRole.ERROR: [r"CMake Error", r"\S*\bld(?:\.\w++)?: (?!warning)"],
    LineRole.EXIT: [r"g?make(?:\[\d++\])?: (?:\*\*\* \[.*\] Error \d|Target .* not remade)"],
    LineRole.DETAIL: [r"\S++ ++required from here"],
    LineRole.TITLE: [r"\S+: In (?:member )?(?:function|constructor|instantiation|substitution)"],
    LineRole.FRAME: [r"(?:In file included )?from \S+:\d++[,:]$", r"\S+:\d++: ++required (?:from|by) "],
    LineRole.CODE: [r"\S+:\d++: note: ++(?:candidate|template argument|no known|mismatched|‘.*’ is not der)"],
    LineRole.NOISE: [
        r"\[ *+\d++(?:%|/\d++)\] (?:Building|Built|Linking|Generating|Compiling|/|: &&)",
        r"g?make(?:\[\d++\])?: (?:Entering|Leaving)",
        r"checking .*\.\.\. (?!no$)",
        r"-- (?:Looking for|Performing Test|Detecting|Check for|Installing:)",
    ],
}
RUSTC = {
    LineRole.DETAIL: [r"--> \S+\.rs:\d"],
    LineRole.NOISE: [
        r"(?:Compiling|Checking|Download(?:ing|ed)|Fresh|Adding) \S++ v\d",
        r"For more information about (?:this|an) error",
        r"= note: `#\[warn",
    ],
}
LINTER = {  # those that give a code or a rule's name, and no severity
    LineRole.ERROR: [
        r"(?:\S+:\d++: )?[A-Z]{1,5}\d{3,4}:? (?:\[\*\] )?[A-Z`'a-z]",
        r"\S+\.go:\d++(?::\d++)?: .*\(\w++\)$",
        r"[Ww]ould reformat",
        r"\[warn\] Code style issues",
    ],
    LineRole.DETAIL: [r"--> \S+:\d"],
}
PRE_COMMIT = {
    LineRole.DETAIL: [r"- files were modified"],
    LineRole.CODE: [r"- (?:duration|exit code|hook id):"],
}
FORMATTER = {
    LineRole.TROUBLE: [r"\+\+\+ \S", r"Diff in \S"],
    LineRole.CODE: [r"diff --git ", r"index \w++\.\."],
}

HANDLERS = (
    LogHandler(
        "compiler",
        [": error: ", ": warning: ", "CMake Error", "-- Configuring ", "collect2:", "\nchecking for "],
        C_COMPILER,
        _refine_compiler,
    ),
    LogHandler("rustc", [".rs:", "   Compiling "], RUSTC),
    LogHandler(
        "linter",
        ["\nFound ", "[*] ", "\n************* Module", " issues:", "ould reformat", "Code style iss", ".py:"],
        LINTER,
    ),
    LogHandler("pre_commit", ["- hook id: "], PRE_COMMIT),
    LogHandler("formatter", ["\n@@ -", "\nDiff in "], FORMATTER, _refine_formatter),
)
