"""Transcripts in each agent's format, and `toolweir audit` in a home that holds nothing else."""

import json
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count

from tests.support.cli import toolweir


@dataclass
class Turn:
    said: str = ""
    """By the user, before the reply."""
    reply: str = ""
    calls: list = field(default_factory=list)
    """The tool, the arguments and the result of each."""
    is_compacted_after: bool = False
    is_taken_back: bool = False


def audit(home, *arguments, **variables):
    return toolweir("audit", *arguments, env={"HOME": str(home), "PATH": os.environ["PATH"]} | variables)


def facts_of(home, *arguments, **variables):
    done = audit(home, "--json", *arguments, **variables)
    assert done.returncode == 0, done.err
    return json.loads(done.out)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def text(words):
    return [{"type": "text", "text": words}] * bool(words)


def claude(path, turns):
    rows, last = [], None

    def add(parent, kind, content, reply=None, **more):
        message = {"role": kind, "content": content} | ({"id": reply} if reply else {})
        rows.append({"parentUuid": parent, "uuid": f"u{len(rows)}", "type": kind, "message": message} | more)
        return rows[-1]["uuid"]

    for n, turn in enumerate(turns):
        tip = add(last, "user", turn.said) if turn.said else last
        tip = add(tip, "assistant", text(turn.reply), f"msg_{n}")
        made = []
        for k, (tool, arguments, _) in enumerate(turn.calls):
            use = {"type": "tool_use", "id": f"t{n}_{k}", "name": tool, "input": arguments}
            made.append(tip := add(tip, "assistant", [use], f"msg_{n}"))
        for k in reversed(range(len(made))):
            result = {"type": "tool_result", "tool_use_id": f"t{n}_{k}", "content": turn.calls[k][2]}
            tip = add(made[k], "user", [result])
        add(None, "user", "A subagent's task", isSidechain=True)
        if turn.is_compacted_after:
            tip = add(None, "system", None, subtype="compact_boundary", logicalParentUuid=tip)
            tip = add(tip, "user", "A summary", isCompactSummary=True)
        last = last if turn.is_taken_back else tip
    return write_lines(path, [{"type": "queue-operation"}, *rows])


def codex(path, turns):
    rows = [{"type": "session_meta", "payload": {}}]
    for turn in turns:
        items = [{"type": "message", "role": "user", "content": text(turn.said)}] * bool(turn.said)
        items.append({"type": "message", "role": "assistant", "content": text(turn.reply)})
        for k, (tool, arguments, _) in enumerate(turn.calls):
            call = {"call_id": f"c{k}", "name": tool, "arguments": json.dumps(arguments)}
            items.append({"type": "function_call"} | call)
        for k, (*_, result) in enumerate(turn.calls):
            items.append({"type": "function_call_output", "call_id": f"c{k}", "output": result})
        rows += [{"type": "response_item", "payload": item} for item in items]
        if turn.is_compacted_after:
            rows.append(
                {"type": "compacted", "payload": {"message": "A summary", "replacement_history": items}}
            )
        if turn.is_taken_back:
            rows.append({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}})
    return write_lines(path, rows)


def pi(path, turns):
    rows, last = [{"type": "session", "id": "s", "cwd": "/"}], None

    def add(parent, kind="message", **fields):
        rows.append({"type": kind, "id": f"e{len(rows)}", "parentId": parent} | fields)
        return rows[-1]["id"]

    for turn in turns:
        tip = add(last, message={"role": "user", "content": text(turn.said)}) if turn.said else last
        calls = [
            {"type": "toolCall", "id": f"c{k}", "name": tool, "arguments": arguments}
            for k, (tool, arguments, _) in enumerate(turn.calls)
        ]
        tip = add(tip, message={"role": "assistant", "content": text(turn.reply) + calls})
        for k, (*_, result) in enumerate(turn.calls):
            tip = add(tip, message={"role": "toolResult", "toolCallId": f"c{k}", "content": text(result)})
        if turn.is_compacted_after:
            tip = add(tip, "compaction", summary="A summary")
        last = last if turn.is_taken_back else tip
    return write_lines(path, rows)


def opencode(path, turns):
    messages = []
    for turn in (turn for turn in turns if not turn.is_taken_back):  # It deletes those.
        messages += [({"role": "user"}, text(turn.said))] * bool(turn.said)
        tools = [
            {"type": "tool", "tool": tool, "callID": f"c{k}", "state": {"input": arguments, "output": result}}
            for k, (tool, arguments, result) in enumerate(turn.calls)
        ]
        messages.append(({"role": "assistant"}, text(turn.reply) + tools))
        if turn.is_compacted_after:
            messages.append(({"role": "user"}, [{"type": "compaction"}]))
            messages.append(({"role": "assistant", "summary": True}, text("A summary")))
    tables = "session(id)", "message(id, session_id, time_created, data)", "part(id, message_id, data)"
    with closing(database(path, tables)) as db, db:
        db.execute("INSERT INTO session VALUES ('s')")
        for n, (message, parts) in enumerate(messages):
            db.execute("INSERT INTO message VALUES (?, 's', ?, ?)", [n, n, json.dumps(message)])
            db.executemany(
                "INSERT INTO part VALUES (?, ?, ?)", [(k, n, json.dumps(p)) for k, p in enumerate(parts)]
            )
    return path


def hermes(path, turns, in_place=True):
    tables = (
        "sessions(id, system_prompt, parent_session_id, started_at, ended_at, end_reason)",
        "messages(id INTEGER PRIMARY KEY, session_id, role, content, tool_call_id, tool_calls, "
        "active, compacted)",
    )
    with closing(database(path, tables)) as db, db:
        numbers, session, live = count(), 0, []
        db.execute("INSERT INTO sessions VALUES ('0', NULL, NULL, 0, NULL, NULL)")

        def insert(rows, active=True):
            values = [(str(session), *row, active) for row in rows]
            db.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)", values)

        for turn in turns:
            made = [(f"c{next(numbers)}", *call) for call in turn.calls]
            calls = [{"id": c, "function": {"name": t, "arguments": json.dumps(a)}} for c, t, a, _ in made]
            rows = [("user", turn.said, None, None)] * bool(turn.said)
            rows.append(("assistant", turn.reply, None, json.dumps(calls)))
            rows += [("tool", result, name, None) for name, *_, result in made]
            insert(rows, active=not turn.is_taken_back)
            live += [rows] * (not turn.is_taken_back)
            if turn.is_compacted_after and in_place:
                db.execute("UPDATE messages SET active = 0, compacted = 1 WHERE active")
            elif turn.is_compacted_after:
                db.execute("UPDATE sessions SET ended_at = 0, end_reason = 'compression'")
                session += 1
                db.execute(
                    "INSERT INTO sessions VALUES (?, NULL, ?, 0, NULL, NULL)",
                    [str(session), str(session - 1)],
                )
            if turn.is_compacted_after:
                summary = ("user", "[CONTEXT COMPACTION — REFERENCE ONLY] A summary", None, None)
                insert([*live[0], summary, *live[-1] * (len(live) > 1)])
    return path


def database(path, tables):
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path)
    db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;")
    for table in tables:
        db.execute(f"CREATE TABLE {table}")
    return db
