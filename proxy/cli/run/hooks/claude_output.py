"""Puts a digest in place of an output that Claude Code is about to cut. That output is in our own stdout.

It runs after every command, without site-packages. So it has only the standard library, and imports late.
"""

import os
import sys

_PROTOCOL = 1
# Claude Code cuts a failure's output there, with its own words about the exit code.
_FAILURE_CHARACTERS, _SUCCESS_CHARACTERS = 9950, 30_000
# Of a success, it shows a preview and a path.
_PREVIEW_CHARACTERS = 2250
# With JSON's escapes, this still fits in --max-body.
_LARGEST_BYTES = 20_000_000
_GREETING_SECONDS, _WORK_SECONDS = 3, 60


def hand_over(status: int, command_line: str) -> None:
    limit = (
        _FAILURE_CHARACTERS
        if status
        else int(os.environ.get("BASH_MAX_OUTPUT_LENGTH") or _SUCCESS_CHARACTERS)
    )
    proxy = os.environ["TOOLWEIR_HANDOVER"]
    # A model that is not called through the proxy could not read on from a digest.
    if not (limit < os.fstat(1).st_size <= _LARGEST_BYTES and _is_called_through(proxy)):
        return
    import json
    from pathlib import Path

    file = Path(_path_of_stdout())
    output = file.read_bytes().decode(errors="replace")
    is_picture = output.lstrip().startswith("data:image/")  # Claude Code shows the model that as an image.
    if len(output) <= limit or is_picture or _ran_in_the_background(file.stem):
        return
    if _ask(proxy, "/plugin", None).get("protocol") != _PROTOCOL:
        return
    arguments = json.dumps({"command": _command_in(command_line)})
    result = {"tool": "Bash", "arguments": arguments, "result": output, "exit_code": status, "limit": limit}
    result["stock_size"] = limit if status else _PREVIEW_CHARACTERS
    answer = _ask(proxy, "/plugin/results", json.dumps(result, ensure_ascii=False).encode(errors="replace"))
    # Of an output that has no digest, Claude Code saves a success's. A failure's middle would be lost.
    pointer = f"{answer['pointer']}\n{output}" if status and answer.get("pointer") else None
    if isinstance(shown := answer.get("digest") or pointer, str):
        file.write_bytes(shown.encode(errors="replace"))


def _is_called_through(proxy: str) -> bool:
    return f"{os.environ.get('ANTHROPIC_BASE_URL')}/".startswith(f"{proxy}/")


def _path_of_stdout() -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(1, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.path.realpath("/proc/self/fd/1")


def _ran_in_the_background(task: str) -> bool:
    """Then the model has been given this file's path, and may search it. Only the transcript tells."""
    from pathlib import Path

    projects = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "projects")
    session = os.environ.get("CLAUDE_CODE_SESSION_ID", "")
    transcripts = [*projects.glob(f"*/{session}.jsonl"), *projects.glob(f"*/{session}/*/*.jsonl")]
    return any(f"{task}.output".encode() in each.read_bytes() for each in transcripts)


def _command_in(command_line: str) -> str:
    """It tells source from a log. Claude Code passes it to `eval`, after commands of its own."""
    import shlex

    words = shlex.split(command_line)
    return next((words[at] for at in reversed(range(1, len(words))) if words[at - 1] == "eval"), "")


def _ask(proxy: str, path: str, body: bytes | None) -> dict[str, object]:
    """`http.client` heeds no HTTP_PROXY and follows no redirect, so output goes to this address alone."""
    import http.client
    import json

    scheme, _, place = proxy.partition("://")
    host, slash, prefix = place.partition("/")
    connect = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
    connection = connect(host, timeout=_WORK_SECONDS if body else _GREETING_SECONDS)
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("TOOLWEIR_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    connection.request("POST" if body else "GET", slash + prefix + path, body, headers)
    return dict(json.load(connection.getresponse()))


if __name__ == "__main__":
    hand_over(int(sys.argv[1]), sys.argv[2])
