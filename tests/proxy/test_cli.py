import json
import os
import pty
import re
import socket
import subprocess
import sys

import pytest

from interceptors.dialects.base import ToolCall
from interceptors.outputs.verdicts import Output, original_of
from tests.support import forked
from tests.support.chat import BIG, ERROR_LINE, chat, envelope, id_of, lines_of, results_in, tool_turn
from tests.support.cli import assert_one_clear_line, toolweir
from tests.support.proxy import ROOT, TOOLWEIR, free_port
from tests.support.stored import artifact_files, damage

UPSTREAM = ("--upstream", "http://127.0.0.1:8080/v1")
RESULT = envelope(BIG + "\x1b]0;retitled\x07\n")
ID = id_of(RESULT)


@pytest.fixture
def data(store, tmp_path):
    store.artifacts.put("local", original_of(Output(RESULT, ToolCall("", "terminal", "make [bold]\x1b[2J"))))
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve"], "--upstream"),
        (["serve", "--upstram", "x"], "--upstream"),
        (["serve", "--upstream", "localhost:8080"], "expected a URL"),
        (["serve", "--upstream", "http://localhost:8790/v1"], "own address"),
        (["serve", *UPSTREAM, "--mode", "fast"], "telemetry"),
        (["serve", *UPSTREAM, "--host", "0.0.0.0"], "not a loopback"),
        (["serve", *UPSTREAM, "--max-body", "lots"], "64MiB"),
        (["serve", *UPSTREAM, "--budget", "10"], "1000"),
        (["srve"], "No such command"),
        (["digest", "absent.log"], "No such file"),
        (["artifacts", "list", "--data", "absent"], "no store in"),
        (["artifacts", "prune"], "--retention"),
        (["policy", "explain", "absent.yaml"], "can't be read"),
        (["review", "--policy", "absent.yaml"], "can't be read"),
        (["report", "--data", "absent"], "no store in"),
    ],
)
def test_a_mistake_gives_one_clear_line(arguments, words):
    assert_one_clear_line(toolweir(*arguments), words)


HEAVY = {
    "aiohttp", "asyncio", "mitmproxy", "msgspec", "opentelemetry", "orjson", "prometheus_client", "pydantic",
    "re2", "rich", "ruamel", "sqlite3", "uvloop", "yaml", "zstandard",
}  # fmt: skip


def test_no_help_page_imports_a_heavy_library():
    program = """
import sys
from proxy.cli import toolweir

def show(command, words):
    toolweir.main([*words, "--help"], "toolweir", standalone_mode=False)
    for name, inner in getattr(command, "commands", {}).items():
        show(inner, [*words, name])

show(toolweir, [])
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT, check=True
    )
    assert "Usage: toolweir artifacts verify" in done.stdout
    assert "click" in done.stderr.split()
    assert not HEAVY.intersection(done.stderr.split())


def test_doctor_says_how_to_start_a_proxy_that_is_down(tmp_path):
    done = toolweir("doctor", "--port", free_port(), "--data", tmp_path, "--hermes-home", tmp_path)
    assert (done.returncode, done.err) == (1, "")
    assert re.search(r"FAIL proxy: .*toolweir serve", done.out)


def test_a_busy_port_gives_one_clear_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = toolweir("serve", *UPSTREAM, "--port", port, "--data", tmp_path)
    assert_one_clear_line(done, f"{port}: address already in use")


async def test_digest_prints_what_the_model_gets(proxy, model):
    await proxy.send(chat(*tool_turn(RESULT, command="make"), task="Fix it."))
    done = toolweir("digest", "-", "--command", "make", "--request", "Fix it.", stdin=RESULT.encode())
    assert done.out == results_in(model.chats[0])[0] + "\n"


def test_digest_prints_a_small_file_as_it_is(tmp_path):
    (tmp_path / "small").write_bytes(b"a\r\nb")
    done = toolweir("digest", tmp_path / "small")
    assert (done.stdout, "whole" in done.err) == (b"a\r\nb", True)


def test_list(data):
    table = toolweir("artifacts", "list", "--data", data).out
    assert re.search(rf"{ID} .* 1,001 .* terminal make \[bold\]\\x1b\[2J", table)
    assert json.loads(toolweir("artifacts", "list", "--json", "--data", data).out)["items"][0]["id"] == ID


def test_show(data):
    assert toolweir("artifacts", "show", ID, "--raw", "--data", data).out == RESULT
    assert toolweir("artifacts", "show", ID, "--lines", "499-501", "--data", data).out == lines_of(
        BIG, 499, 501
    )
    assert_one_clear_line(
        toolweir("artifacts", "show", ID, "--lines", "2000-", "--data", data), "past the end"
    )


def test_a_terminal_is_shown_control_codes_and_not_sent_them(data):
    screen, terminal = pty.openpty()
    subprocess.run(
        [*TOOLWEIR, "artifacts", "show", ID, "--lines", "1001", "--data", data], stdout=terminal, cwd=ROOT
    )
    assert os.read(screen, 100) == b"\\x1b]0;retitled\\x07\r\n"
    os.close(screen)
    os.close(terminal)


def test_search(data):
    assert (
        forked.toolweir("artifacts", "search", ID, "undefined", "--data", data).out == f"500|{ERROR_LINE}\n"
    )
    assert forked.toolweir("artifacts", "search", ID, ".", "-C", "1", "--data", data).out.count("\n") == 1001
    assert forked.toolweir("artifacts", "search", ID, "absent", "--data", data).returncode == 1


def test_verify_finds_damage_and_show_refuses_it(data):
    assert forked.toolweir("artifacts", "verify", "--data", data).out == "1 sound, 0 corrupt\n"
    damage(data)
    done = forked.toolweir("artifacts", "verify", "--data", data)
    assert (done.returncode, f"{ID} is corrupt" in done.out) == (1, True)
    assert_one_clear_line(forked.toolweir("artifacts", "show", ID, "--data", data), "corrupt")


def test_prune_and_forget(data):
    assert (
        "used in the last day"
        in forked.toolweir("artifacts", "prune", "--max-bytes", "1", "--data", data).out
    )
    assert (
        "Would prune 1"
        in forked.toolweir("artifacts", "prune", "--retention", "0", "--dry-run", "--data", data).out
    )
    assert len(artifact_files(data)) == 2
    assert "Pruned 1" in forked.toolweir("artifacts", "prune", "--retention", "0", "--data", data).out
    assert artifact_files(data) == []
    assert_one_clear_line(forked.toolweir("artifacts", "show", ID, "--data", data), "was pruned")
    assert forked.toolweir("artifacts", "forget", ID, "--data", data).returncode == 0
    assert_one_clear_line(forked.toolweir("artifacts", "show", ID, "--data", data), "no artifact")


def test_the_demo_does_the_main_job():
    done = toolweir("demo")
    assert (done.returncode, done.err) == (0, "")
    before, after = (
        int(re.search(rf"{label}: +([\d,]+)", done.out)[1].replace(",", "")) for label in ("Before", "After")
    )
    assert after <= 6000 < 12_000 < before
    for words in (
        "AssertionError",
        "lines 821-830 of",
        "Only station 412 fails",
        "the agent saw: terminal\n",
    ):
        assert words in done.out
