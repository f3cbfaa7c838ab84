"""Running the real command."""

import subprocess

from tests.support.proxy import ROOT, TOOLWEIR


def toolweir(*arguments, stdin=b"", **options):
    command = [*TOOLWEIR, *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, cwd=ROOT, timeout=100, check=False, **options
    )
    done.out, done.err = (stream.decode("utf-8", "surrogatepass") for stream in (done.stdout, done.stderr))
    return done


def assert_one_clear_line(done, words):
    assert done.returncode != 0
    assert done.err.count("\n") == 1, done.err
    assert words in done.err
