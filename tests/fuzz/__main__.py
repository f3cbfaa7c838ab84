"""Fuzzes Toolweir's parsers with atheris. An input that breaks one is kept in .fuzz/TARGET/."""

import argparse
import random
import subprocess
import sys
from pathlib import Path

from tests.fuzz import mutation

try:
    import atheris
except ImportError:
    sys.exit("Fuzzing needs atheris: pip install -e '.[dev,fuzz]'")

with atheris.instrument_imports(include=["proxy", "interceptors", "storage"]):
    from tests.fuzz.targets import TARGETS

SECONDS_FOR_ONE_INPUT = 10


def mutate(data, max_size, seed):
    dice = random.Random(seed)
    if change := dice.choice([None, None, mutation.swap_value, mutation.move_lines]):
        return change(data, dice)[:max_size]
    return atheris.Mutate(data, max_size)


def fuzz(name, seconds):
    """Never returns: libFuzzer ends the process."""
    folder = Path(".fuzz", name)
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": seconds,
        "max_len": TARGETS[name].longest_input,
        "timeout": SECONDS_FOR_ONE_INPUT,
        "artifact_prefix": f"{folder}/",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    arguments = [name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, TARGETS[name].check, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="all of them, if left out")
    parser.add_argument("--seconds", type=int, default=30, help="for each target (default: 30)")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run the target on this one input")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    if options.replay and not (options.target and options.replay.is_file()):
        parser.error("--replay needs a target, and a file that exists")
    if options.replay:
        TARGETS[options.target].check(options.replay.read_bytes())
    elif options.target:
        fuzz(options.target, options.seconds)
    else:
        failed = []
        for name in TARGETS:
            print(f"== {name}", flush=True)
            if subprocess.call([sys.executable, "-m", "tests.fuzz", name, f"--seconds={options.seconds}"]):
                failed.append(name)
        sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
