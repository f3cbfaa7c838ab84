"""The parts that a line can play in a log, and rules that assign them by how a line begins."""

import enum
import re


class LineRole(enum.IntEnum):
    PLAIN = enum.auto()
    BLANK = enum.auto()
    """Also rulers and underlines."""
    NOISE = enum.auto()
    """Progress and book-keeping."""
    PASS = enum.auto()
    """A test that passed, began or was skipped, whatever its name says."""
    TITLE = enum.auto()
    """It names what the lines below it are about."""
    CODE = enum.auto()
    """Quoted source, or an echoed command."""
    FRAME = enum.auto()
    MENTION = enum.auto()
    """A word such as "error" in passing."""
    WARNING = enum.auto()
    DETAIL = enum.auto()
    """What was expected, what was found, or where."""
    TROUBLE = enum.auto()
    """A sentence which says that something went wrong."""
    ERROR = enum.auto()
    FAILURE = enum.auto()
    """It names a test or a target that failed."""
    EXIT = enum.auto()
    """It says that something stopped, and not why."""
    GOOD_SUMMARY = enum.auto()
    BAD_SUMMARY = enum.auto()


GRAVE = frozenset([LineRole.ERROR, LineRole.FAILURE, LineRole.BAD_SUMMARY])
SUMMARIES = frozenset([LineRole.GOOD_SUMMARY, LineRole.BAD_SUMMARY])
BOUNDARIES = frozenset([LineRole.PASS, LineRole.NOISE, LineRole.EXIT, *SUMMARIES])
"""No diagnostic runs on past one of these."""


Rules = dict[LineRole, list[str]]
"""Patterns for the start of a line, less its indentation. The first that matches gives the line's role."""


def compile_rules(rules: Rules) -> re.Pattern[str]:
    """The group that matches is named after its role."""
    groups = (f"(?P<{role.name}>{'|'.join(patterns)})" for role, patterns in rules.items())
    return re.compile("|".join(groups) or "(?!)")
