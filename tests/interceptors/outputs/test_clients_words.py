"""What a client wrote around an output, or did to it."""

import json

import pytest

from tests.support.chat import BIG, ERROR_LINE, envelope
from tests.support.corpus import verdict_on
from tests.support.samples import PAIRS, diff_of, orders, prose

JOB = "\n".join(
    ["##[group]Run make", "##[endgroup]", BIG, "##[error]Failed.", "Post job cleanup.", BIG[:9000]]
)
OUTPUTS = {
    "log": JOB,
    "data": json.dumps(orders(900), indent=1),
    "hits": "\n".join(f"src/{a}/{b}.py:{n}:    retry({a}, {b})" for a, b in PAIRS for n in range(1, 6)),
    "diff": "\n".join(diff_of(f"{a}/{b}.py", [a * 9], [b * 9]) for a, b in PAIRS),
    "page": prose(300),
    "html cut in a script": f"<html><p>a</p><p>b</p><p>c</p><script>{'a(); ' * 9000}",
}
RULES = (
    "<system-reminder>\nInstructions from AGENTS.md:\n"
    + "Never edit the vendor folder.\n" * 200
    + "</system-reminder>"
)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Chunk ID: 60c533\nWall time: 0.5 seconds\nProcess running with session ID 46703\nOutput:\n", ""),
        ("Command: ./ci\nDirectory: (root)\n", "\nError: (none)\nExit Code: 37\nSignal: (none)"),
        ("<returncode>2</returncode>\n<output>\n", "\n</output>"),
        ("", "\n[The command completed with exit code 4.]\n[Current working directory: /srv/app]"),
        ("", "\n\n<bash_metadata>\nThe command was stopped after 120000 ms\n</bash_metadata>"),
        ("", f"\n\n{RULES}\n"),
        (f"{RULES}\n", ""),
    ],
    ids=["session", "labels", "tags", "brackets", "metadata", "rules after", "rules before"],
)
def test_status_lines_and_rules_reach_the_model(output, before, after):
    shown = verdict_on(before + OUTPUTS[output] + after, "run").shown
    assert all(line in shown for line in (before + after).split("\n"))
    assert shown.count("Never edit") == (before + after).count("Never edit")
    assert "intact" in shown


@pytest.mark.parametrize(
    "cut",
    [
        envelope(f"{BIG}\n... [OUTPUT TRUNCATED - 152,938 chars omitted out of 202,938 total] ...\n{BIG}"),
        f"{BIG[:-20]}…40735 tokens truncated…{BIG[20:]}",
        f"{BIG}\n... [8,120 characters truncated] ...\n{BIG}",
        f"{BIG}[... Observation truncated due to length ...]\n{BIG}",
        f"{BIG}... [48,213 characters omitted] ...\n{BIG}",
        f"{BIG}\n[... truncated 300 lines ...]\n{BIG}",
        f"{BIG}\n[Showing lines 2138-2858 of 2858 (50.0KB limit). Full output: /tmp/bash-9b2b.log]",
        f"...output truncated...\n\nFull output saved to: /data/tool-output/tool_2b13fc\n\n{BIG}",
        json.dumps({"output": BIG, "stdout_truncated": True}),
    ],
    ids=lambda cut: str(len(cut)),
)
def test_output_that_arrived_cut_is_not_called_intact(cut):
    shown = verdict_on(cut).shown
    assert "had been cut" in shown
    assert "intact" not in shown
    assert ERROR_LINE in shown


@pytest.mark.parametrize(
    "line",
    ["E   ...Full output truncated (12 lines hidden), use '-vv' to show", "\t... 12 common frames omitted"],
)
def test_a_programs_own_abridgement_is_no_cut(line):
    assert "intact" in verdict_on(f"{BIG}{line}\n").shown


WHOLE = json.dumps({"exit_code": 3, "output": BIG}, separators=(",", ":"))


@pytest.mark.parametrize(
    "result",
    [
        *(
            f"Total output lines: 1\n\n{WHOLE[:at]}…314 tokens truncated…{WHOLE[-9000:]}"
            for at in range(40_000, 40_003)
        ),
        WHOLE[: WHOLE.index("\\n", 40_000) + 1],
        WHOLE[9000:],
        f"{WHOLE[:9000]}\n\n... [OUTPUT TRUNCATED - 100 chars omitted] ...\n\n{WHOLE[9100:]}",
        str({"stdout": BIG, "stderr": "", "returncode": 3}),
        str({"stdout": BIG[:9000], "stderr": BIG, "returncode": 3}),
        f"CompletedProcess(args=['make'], returncode=2, stdout={BIG!r}, stderr='')",
        json.dumps({"result": str({"stdout": BIG})}),
    ],
    ids=lambda result: str(len(result)),
)
def test_escaped_output_is_read_as_its_lines(result):
    shown = verdict_on(result).shown
    assert f"|{ERROR_LINE}" in shown
    assert len(shown) <= 6000
