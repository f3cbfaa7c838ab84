import json

import pytest

from interceptors.dialects.base import ToolCall
from interceptors.outputs.protection import is_working_material, real_call


def protected(tool, **arguments):
    return is_working_material(*real_call(ToolCall("id", tool, json.dumps(arguments))))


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
    assert protected("terminal", command=command)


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
    assert not protected("terminal", command=command)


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
        ("mcp__toolweir__artifact_search", {}, True),
        ("tool_call", {"name": "mcp__toolweir__artifact_read", "arguments": {}}, True),
        ("tool_call", {"name": "terminal", "arguments": '{"command": "cat app.py"}'}, True),
        ("tool_call", {"name": "web_extract"}, False),
        ("mcp__forum__get_thread", {}, False),
        ("mcp__tracker__get_task", {}, False),
        ("mcp_browser_page_read", {}, False),
        ("search_files", {"path": "app.py"}, False),
    ],
)
def test_tools(tool, arguments, expected):
    assert protected(tool, **arguments) is expected
