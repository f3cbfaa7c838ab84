"""Test runners: how each names a failed test, explains it, and sums up."""

import re

from interceptors.digests.log import Log, LogHandler
from interceptors.digests.roles import LineRole

_PYTEST_SECTION = re.compile(r"={3,} (.+?) ={3,}$")
_PYTEST_CASE = re.compile(r"_+ \S.* _+$")
_PYTEST_CAPTURED = re.compile(r"-{3,} Captured ")
_PYTEST_ASIDES = ("slowest", "warnings summary", "PASSES", "XFAILURES", "XPASSES", "tests coverage")
_JEST_CONSOLE = re.compile(r"\s*console\.(?:log|info|debug|warn|error)$")
_COVERAGE_ROW = r"[^|]*+\|(?: *+[\d.]++ \|){4}"
_GO_VERDICT = re.compile(r"\s*--- (PASS|FAIL|SKIP): (\S+)")
_GO_TEST_LOG = re.compile(r"\s+\S+\.go:\d+: ")


def _refine_pytest(log: Log) -> None:
    """A long traceback quotes whole functions, whose words report nothing. Nor do timings or coverage."""
    section, in_traceback = "", False
    for index, body in enumerate(log.document.bodies):
        if heading := _PYTEST_SECTION.match(body[:300]):
            section, in_traceback = heading[1], False
        elif body.startswith(("##[", "FAILED ", "ERROR ")):
            section = ""
        elif section.startswith(_PYTEST_ASIDES):
            log.weights[index] *= 0.3 if log.failed or not section.startswith("warnings") else 1
        elif section in ("FAILURES", "ERRORS"):
            in_traceback = bool(_PYTEST_CASE.match(body[:300])) or (
                in_traceback and not _PYTEST_CAPTURED.match(body)
            )
            if in_traceback and body.startswith(("    ", "> ")):
                log.recast([index], LineRole.CODE)
            if in_traceback:
                log.explaining.add(index)


def _refine_go(log: Log) -> None:
    """What a test logged is its reason for failing, or else of no interest. With -v it comes first."""
    bodies, last_failed = log.document.bodies, False
    waiting: list[int] = []
    for index, body in enumerate(bodies):
        if verdict := _GO_VERDICT.match(body):
            last_failed = verdict[1] == "FAIL"
            for logged in waiting:
                if last_failed and _GO_TEST_LOG.match(bodies[logged]):
                    log.roles[logged] = LineRole.ERROR
                elif not last_failed and log.roles[logged] is not LineRole.FAILURE:
                    log.weights[logged] *= 0.4
            waiting = []
        elif body.startswith(("=== ", "ok  ", "FAIL", "PASS")):
            waiting, last_failed = [], False
        elif last_failed and _GO_TEST_LOG.match(body):
            log.roles[index] = LineRole.ERROR
        elif not last_failed:
            waiting.append(index)


def _refine_jest(log: Log) -> None:
    """What tests print to the console is quoted with source and frames, so it looks like a failure."""
    document, depth = log.document, None
    for index, body in enumerate(document.bodies):
        if _JEST_CONSOLE.match(body):
            depth = document.indent(index)
        elif body and depth is not None and document.indent(index) <= depth:
            depth = None
        if depth is not None:
            log.weights[index] *= 0.25


PYTEST = {
    LineRole.FAILURE: [r"(?:FAILED|ERROR) \S+(?:::|\.py)"],
    LineRole.ERROR: [
        r"E {3,7}(?:assert\b|[\w.]*(?:Error|Exception|Warning|Failed|Exit|Timeout\w*+)\b|[\w.]++: )"
    ],
    LineRole.DETAIL: [r"E ++[^\s?]", r"\S+:\d++: \w*(?:Error|Exception|Failure|Failed)$"],
    LineRole.BLANK: [r"E(?: ++\?.*)?$", r"=++ (?:FAILURES|ERRORS|short test summary info) ="],
    LineRole.FRAME: [r"\S+\.py:\d++:(?: in \S++)?$"],
    LineRole.TITLE: [r"_++ [^\s_].* _++$"],
    LineRole.NOISE: [
        r"[\d.]++s (?:call|setup|teardown) ",
        r"(?:\S++ )?[.sxXFE]++ *+\[ *+\d++%\]$",
        r"[.sxXFE]{20}",
        r"-- Docs: ",
    ],
    LineRole.PASS: [r"\S+\.py::[^\s\[]++(?:\[.*\])?$", r"\[gw\d++\] \[[ \d]++%\] (?:PASS|SKIP|XFAIL|XPASS)"],
}
UNITTEST = {
    LineRole.FAILURE: [r"(?:FAIL|ERROR): \w++ \("],
    LineRole.BAD_SUMMARY: [r"FAILED \((?:failures|errors)="],
}
JEST = {  # and vitest, which took over its layout
    LineRole.DETAIL: [r"expect\(", r"→ "],
    LineRole.FRAME: [r"❯ (?:\S++ )?\S+:\d++:\d++$"],
    LineRole.FAILURE: [r"❯ .*\d failed"],
    LineRole.NOISE: [r"console\.(?:log|info|debug|warn|error)$", _COVERAGE_ROW],
}
GO = {
    LineRole.DETAIL: [r"(?:Error Trace|Messages|Test):\s", r"(?:Previous )?(?:[Rr]ead|[Ww]rite) at 0x"],
    LineRole.PASS: [r"\?\s++\S++\s++\[no test files\]"],
    LineRole.ERROR: [r"\S+\.go:\d++:\d++: "],
    LineRole.EXIT: [r"FAIL$"],
}
CARGO = {
    LineRole.FAILURE: [r"---- .*\S stdout ----"],
    LineRole.FRAME: [r"\d++: ++[\w<]"],
    LineRole.NOISE: [r"note: (?:run with|Some details)"],
}
JUNIT = {  # under Maven or Gradle
    LineRole.PASS: [
        r"(?:\[\w++\] )?Running [\w.$]++$",
        r"(?:\[\w++\] )?Tests run: \d++, Failures: 0, Errors: 0,.*Time elapsed",
    ],
    LineRole.BLANK: [r"\[(?:INFO|ERROR|WARNING)\][\s-]*+$"],
    LineRole.NOISE: [
        r"\[ERROR\] (?:To see the full|Re-run Maven|For more information|(?:-> )?\[Help|Please refer)",
        r"\[ERROR\] (?:After correcting|  mvn )",
        r"(?:\[INFO\] )?Download(?:ing|ed) from",
        r"\* (?:Try:|Get more)|> Run with",
        r"> Task \S++(?: (?:UP-TO-DATE|NO-SOURCE|SKIPPED|FROM-CACHE))?$",
    ],
    LineRole.FAILURE: [r".*<<< (?:FAILURE|ERROR)!$"],
    LineRole.ERROR: [r"Execution failed for task", r"\* What went wrong"],
}
TESTTHAT = {
    LineRole.FAILURE: [r"[─-]{2} (?:\d++\. )?(?:Failure|Error)\b", r"(?:Failure|Error) \('"],
    LineRole.GOOD_SUMMARY: [r"\[ FAIL 0 \|"],
    LineRole.DETAIL: [r"`(?:actual|expected)\b"],
    LineRole.NOISE: [r"[⠀-⣿] \|"],
}
NUMBERED = {  # Mocha, RSpec, PHPUnit, Playwright, ExUnit and minitest
    LineRole.FAILURE: [r"\d++\) \S", r"rspec \./"],
    LineRole.FRAME: [r"(?:# |│ )?/?[\w./-]+\.(?:rb|php):\d++(?::in .*)?$"],
    LineRole.NOISE: [_COVERAGE_ROW],
}

HANDLERS = (
    LogHandler(
        "pytest",
        ["test session starts", "short test summary info", "= FAILURES =", "= ERRORS ="],
        PYTEST,
        _refine_pytest,
    ),
    LogHandler("unittest", ["\nFAILED (", " ... ok\n"], UNITTEST),
    LogHandler("jest", ["Test Suites: ", "Test Files ", "⎯⎯⎯"], JEST, _refine_jest),
    LogHandler("go_test", ["--- FAIL: ", "--- PASS: ", "\nFAIL\t"], GO, _refine_go),
    LogHandler("cargo_test", ["test result: ", "Nextest run"], CARGO),
    LogHandler("junit", ["Tests run: ", "BUILD FAIL", "BUILD SUCCESS", "> Task :"], JUNIT),
    LogHandler("testthat", ["[ FAIL ", "testthat"], TESTTHAT),
    LogHandler(
        "numbered_failures",
        [" passing (", " examples, ", "PHPUnit ", " assertions, ", "playwright", " tests, "],
        NUMBERED,
    ),
)
