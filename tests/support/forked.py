"""The real command, forked from a process that has done the imports, which take most of its time.

Each run still has its own process, environment, streams and exit status. `tests.support.cli` starts afresh.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_PRELOADED = (
    "proxy.cli.doctor.collector", "proxy.cli.doctor.hermes", "proxy.cli.doctor.upstreams",
    "proxy.config.explanation", "proxy.cli.review.reviewer", "rich.table",
)  # fmt: skip
_one_at_a_time = threading.Lock()


def toolweir(*arguments, env=None):
    variables = {name: str(value) for name, value in (os.environ if env is None else env).items()}
    with _one_at_a_time, tempfile.TemporaryDirectory() as folder:
        parent = _parent()
        print(json.dumps([[*map(str, arguments)], variables, folder]), file=parent.stdin, flush=True)
        done = subprocess.CompletedProcess(arguments, int(parent.stdout.readline()))
        done.stdout, done.stderr = (Path(folder, name).read_bytes() for name in ("1", "2"))
    done.out, done.err = (stream.decode("utf-8", "surrogatepass") for stream in (done.stdout, done.stderr))
    return done


@functools.cache
def _parent():
    pipe, root = subprocess.PIPE, Path(__file__).parents[2]
    process = subprocess.Popen([sys.executable, "-m", __name__], stdin=pipe, stdout=pipe, text=True, cwd=root)
    atexit.register(process.communicate)
    return process


def _fork_for_each_line():
    from proxy.cli import main

    for name in _PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            continue
        sys.argv[1:], variables, folder = json.loads(line)
        os.environ.clear()
        os.environ.update(variables)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(os.open(f"{folder}/{stream}", os.O_WRONLY | os.O_CREAT), stream)
        signal.alarm(100)  # only to end a broken run
        main()


if __name__ == "__main__":
    _fork_for_each_line()
