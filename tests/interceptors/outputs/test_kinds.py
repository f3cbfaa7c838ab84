import json

import pytest

from interceptors.dialects.base import ToolCall
from interceptors.outputs.calls import files_in
from tests.support import corpus
from tests.support.chat import BIG, ERROR_LINE, envelope
from tests.support.corpus import verdict_on
from tests.support.proxy import ROOT
from tests.support.samples import PAIRS, SOURCE, orders, prose

SOURCES = {
    "python": SOURCE,
    "documented": "".join(
        f'def {a}_{b}():\n    """The {a} of the {b}, in metres."""\n    return 1\n' for a, b in PAIRS * 2
    ),
    "numbered": "".join(f"{n:6}\t{line}\n" for n, line in enumerate(SOURCE.split("\n"), 1)),
    "go": "".join(
        f'func {a}{b}() error {{\n\tlog.Printf("ERROR: %v", {a})\n\treturn nil\n}}\n' for a, b in PAIRS * 2
    ),
    "sql": "".join(
        f"CREATE VIEW {a}_{b} AS\nSELECT id, {a}\nFROM {b}\nWHERE {a} > 0;\n" for a, b in PAIRS * 2
    ),
    "css": "".join(f".{a}-{b} {{\n  padding: 0;\n  color: red;\n}}\n" for a, b in PAIRS * 2),
    "shell": "".join(f'if [ -f "${a}" ]; then\n  cp {a}.txt "${b}"\nfi\n' for a, b in PAIRS * 2),
    "a table of constants": f"import json\n\nORDERS = {json.dumps(orders(99), indent=4)}\n",
    "real": "".join(path.read_text() for path in sorted((ROOT / "storage").glob("*.py"))),
}
PAGE = "<!DOCTYPE html>\n<html><title>Tides</title><script>a = '<p>no</p>';</script><body>\n{}</body></html>"
ROWS = "".join(
    f'<tr class="row wide striped"><td><a href="/{a}/{b}">{a} &amp; {b}</a></td><td><p>7</p></td></tr>\n'
    for a, b in PAIRS
)
SETTINGS = "".join(f"{a}_{b}:\n  image: {a}:1.2\n  ports:\n    - 80\n" for a, b in PAIRS * 2)


def prints_a_file(command):
    return bool(files_in(ToolCall("id", "terminal", json.dumps({"command": command}))).printed)


@pytest.mark.parametrize("language", SOURCES)
@pytest.mark.parametrize("pack", [str, lambda text: envelope(text, 0), lambda text: str({"stdout": text})])
def test_source_goes_whole_whatever_the_tool(language, pack):
    assert verdict_on(pack(SOURCES[language]), "unheard_of", {"item": 7}).decision == "protected"


@pytest.mark.parametrize(
    ("text", "tool", "arguments"),
    [
        (prose(200), "terminal", {"command": "Get-Content docs\\guide.md"}),
        (prose(200), "fs_read_text_file", {"path": "NOTES"}),
        (SETTINGS, "terminal", {"command": "awk 1 compose.yaml"}),
        (PAGE.format(ROWS), "execute_code", {"code": "print(open('site/index.html').read())"}),
        (json.dumps({"orders": orders(20)}, indent=2), "view", {"path": "fixtures.json"}),
        (json.dumps(dict.fromkeys(map("_".join, PAIRS), "a" * 70), indent=2), "view", {"path": "en.json"}),
        (SOURCE + BIG, "exec", {"script": "run('type gauge.py'); run('make')"}),
        (SOURCE, "read_file", {"path": "/tmp/output.txt"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_documents_and_settings_go_whole_where_the_call_names_their_file(text, tool, arguments):
    assert verdict_on(text, tool, arguments).decision == "protected"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read", {"filePath": "/home/u/.local/share/agent/tool-output/tool_2b14982"}),
        ("read_file", {"file_path": "/home/u/.agent/tmp/41ea/run_shell_command_d0df.output"}),
        ("Read", {"file_path": "C:\\Temp\\b71c0e.txt"}),
        ("terminal", {"command": "cat /tmp/tmpa81x.spool"}),
        ("run_tests", {"path": "tests/test_gauge.py"}),
    ],
)
def test_a_log_is_one_wherever_it_was_saved(tool, arguments):
    assert len(verdict_on(BIG, tool, arguments).shown) <= 6000


@pytest.mark.parametrize("name", ["runs-1", "runs-2", "runs-3", "runs-4"])
def test_real_runs_are_logs_even_when_the_call_names_a_source_file(name):
    for case in corpus.load(ROOT / "tests/corpus" / name):
        shown = verdict_on(case.text, arguments={"command": "python tools/run.py"}).shown or case.text
        assert len(shown) <= 6000 or len(case.text) <= 12_000 or "diff" in case.id, case.id


def test_records_that_each_hold_a_log_are_read_as_logs():
    jobs = [{"job": number, "log": BIG[: 30_000 if number == 7 else 9000]} for number in range(12)]
    assert ERROR_LINE in verdict_on(json.dumps(jobs)).shown


def test_a_file_of_nothing_but_records_is_data():
    assert verdict_on(json.dumps(orders(99)), "read_file", {"path": "orders.json"}).handler == "data"


def test_a_fetched_page_becomes_its_text_and_links():
    verdict = verdict_on(
        PAGE.format(f"<table>{ROWS}</table>"), arguments={"command": "curl https://a.example/x.html"}
    )
    rows = [f"[{a} & {b}](/{a}/{b}) | 7" for a, b in PAIRS]
    assert verdict.shown.split("\n")[1:] == ["# Tides", *rows]


def test_text_that_is_no_log_goes_whole_within_the_data_budget():
    assert verdict_on(prose(60), "get_article").shown is None
    assert 22_000 < len(verdict_on(prose(600), "get_article").shown) <= 24_000


def test_the_policy_overrules_the_content():
    assert len(verdict_on(SOURCE * 2, "read_file", {"path": "a.py"}, protected=False).shown) <= 24_000
    assert verdict_on(BIG, protected=True).decision == "protected"


@pytest.mark.parametrize(
    "command",
    [
        "cat src/app.py",
        "cat -A 'my notes.md' 2>/dev/null",
        "cd repo && sed -n '1,400p' Makefile",
        "sed -n -e 1,9p logging/config.py",
        "nl -ba main.c | sed -n 10,900p",
        "cat package.json | head -n 900",
        "head -n 900 logs/rotate.py",
        "LC_ALL=C /bin/cat < fix.patch",
        "echo start\ncat build.log README.txt",
        "# Let's read it\ncat src/main.py  # that's all",
        "sudo -u app cat app.py",
        "docker exec web cat app.py",
        "ssh box 'cat app.py'",
        "find . -name '*.py' | xargs cat",
        "git -C repo show HEAD:app.py",
        "git show HEAD~1:src/app.py",
        "bash -lc 'cat app.py'",
        ["bash", "-lc", "sed -n 1,200p app.py"],
    ],
)
def test_printing_a_working_file_is_protected(command):
    assert prints_a_file(command)


@pytest.mark.parametrize(
    "command",
    [
        "make",
        "cat build.log",
        "cat /var/log/syslog",
        "cat app.log.2 slurm-88.out job.o123 results.json test_output.txt",
        "tail -n 1500 service.jsonl",
        "sed -n 1,9999p survey.csv",
        "make 2>&1 | sed 's/^/> /' | tail -n 900",
        "cat setup.py | python",
        "cat a.c b.c > all.c && make",
        "cat > run.py <<'EOF'\ncat = 1\nprint('it\nEOF\npython run.py",
        "sed -i s/a/b/ app.py; pytest",
        "git show HEAD",
        "make -j$(cat ncpu)",
        "kill $(cat app.pid); make",
        "ssh box 'make | tail -n 900'",
        "echo 'cat app.py'",
        "cat 'unclosed",
        "",
    ],
)
def test_other_commands_are_not(command):
    assert not prints_a_file(command)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read_file", {"path": "app.py"}, True),
        ("read_file", {}, True),
        ("Read", {"file_path": "/repo/README.md"}, True),
        ("mcp__fs__read_file", {"path": "a.toml"}, True),
        ("read_file", {"path": "build.log"}, False),
        ("skill_view", {}, True),
        ("patch", {}, True),
        ("delegate_task", {}, True),
        ("dispatch_chat", {}, True),
        ("mcp__toolweir__artifact_search", {}, False),
        ("tool_call", {"name": "skill_view", "arguments": {}}, True),
        ("tool_call", {"name": "terminal", "arguments": '{"command": "cat app.py"}'}, True),
        ("tool_call", {"name": "web_extract"}, False),
        ("mcp__forum__get_thread", {}, False),
        ("mcp__tracker__get_task", {}, False),
        ("mcp_browser_page_read", {}, False),
        ("search_files", {"path": "app.py"}, False),
    ],
)
def test_what_some_tools_return_goes_whole_even_if_it_looks_like_a_log(tool, arguments, expected):
    assert (verdict_on(BIG, tool, arguments).decision == "protected") is expected


def test_values_in_a_page_keep_their_meaning_and_their_columns():
    table = "<tr><td><td>1<td>2<tr><td rowspan=2>Eve<td colspan=2>4<tr><td>7<td>8</table>"
    page = PAGE.format(
        f"<style>{'a{b:c}' * 3000}</style><p><del>$40</del>$12<b>99</b></p><table>{table}<p>a</p>"
    )
    assert verdict_on(page).shown.split("\n")[2:6] == ["~~$40~~$12 99", " | 1 | 2", "Eve | 4", " | 7 | 8"]


@pytest.mark.parametrize(
    ("text", "tool", "arguments"),
    [
        (BIG * 4, "terminal", {"command": "cat run.sh && ./run.sh"}),
        (BIG, "read_log_file", {"name": "app.log"}),
        ("ok: [web.prod]\n" * 9000, "terminal", {"command": "ansible-playbook site.yml"}),
        ("".join(f"User(id={n})\n" for n in range(9000)), "terminal", {"command": "python users.py"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_flood_is_not_taken_for_the_file_that_its_call_names(text, tool, arguments):
    assert len(verdict_on(text, tool, arguments).shown) <= 6000


def test_records_that_a_script_printed_are_not_folded_like_progress():
    printed = "\n".join(f"order {n}: total {n * 7919 % 1000}.{n * 31 % 100:02}" for n in range(700))
    assert verdict_on(envelope(printed, 0)).shown is None


def test_a_table_that_was_opened_for_editing_keeps_its_lines():
    table = "key,text,page\n" + "".join(f"{a}.{b},{a} {b},settings-page\n" for a, b in PAIRS)
    assert verdict_on(table, "Read", {"file_path": "strings.csv"}).shown is None
    assert verdict_on(table, arguments={"command": "cat strings.csv"}).handler == "data"


def test_prints_after_a_test_runners_dots_are_not_taken_for_a_chain_of_calls():
    printed = "".join(f".station {n}: head {n % 17 * 5} cm, width {n % 5} m\n" for n in range(2000))
    assert verdict_on(envelope(printed, 0)).decision == "digested"
