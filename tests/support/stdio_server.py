"""A stdio server that starts at once, and misbehaves on request. Its tools are the functions below."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

WRITING = threading.Lock()


def send(**fields):
    with WRITING:
        print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def describe(_params):
    return {"pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv[1:]}


def echo(params):
    if token := params.get("_meta", {}).get("progressToken"):
        send(method="notifications/progress", params={"progressToken": token, "progress": 1})
    time.sleep(params["arguments"].get("seconds", 0))
    return params["arguments"]


def complain(_params):
    print(f"refused \x1b[2J{os.environ['TOKEN']}", file=sys.stderr, flush=True)
    print("Listening on stdio", flush=True)
    return {}


def crash(_params):
    os._exit(3)


def flood(_params):
    return "x" * 2**21


def cling(_params):
    """From now on, neither the end of its input nor SIGTERM ends it, or the process that it starts."""
    threading.Thread(target=time.sleep, args=[600], daemon=False).start()
    return {"pids": [os.getpid(), subprocess.Popen(["sleep", "600"]).pid]}


def answer(message):
    params = message.get("params", {})
    if message["method"] == "tools/call":
        text = json.dumps(globals()[params["name"]](params))
        send(id=message["id"], result={"content": [{"type": "text", "text": text}]})
    elif message["method"] == "initialize":
        send(id=message["id"], result={"protocolVersion": "2025-11-25", "capabilities": {}})
    else:
        send(id=message["id"], error={"code": -32601, "message": "No such method."})


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for received in map(json.loads, sys.stdin):
        if "id" in received:
            threading.Thread(target=answer, args=[received], daemon=True).start()
        else:
            print(received["method"], file=sys.stderr, flush=True)
