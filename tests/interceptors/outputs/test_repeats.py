"""Pointers, followed as a model must follow them: by what the two texts show, and nothing else."""

import random
import re

import pytest

from interceptors.outputs.repeats import Earlier, NumberedLines, fold
from tests.support.samples import numbered, remarks

BY_COUNT = re.compile(
    r"\[toolweir: then the same (\d+) lines(?: \((\d+)-(\d+) of this output\))? as in (.*)\]"
)
BY_NUMBER = re.compile(r"\[toolweir: lines (\d+)-(\d+) are the same as (?:(\d+)-(\d+) )?in (.*)\]")
GUTTER = re.compile(r" *(\d+)\t")
COMMON = ["", "}", "    return None", "Traceback (most recent call last):", "-" * 70, "ends in a return\r"]


def folded(text, sources, *, names_lines=False):
    earlier = [Earlier(name, NumberedLines(each)) for name, each in sources.items()]
    return fold(NumberedLines(text), earlier, names_lines=names_lines)[0]


def words(line):
    return GUTTER.sub("", line, count=1)


def passage_after(anchor, count, source):
    """A pointer is of no use if the source has several that differ."""
    lines = source.removesuffix("\n").split("\n")
    places = (at + 1 for at, line in enumerate(lines) if words(line) == words(anchor))
    [passage] = {tuple(map(words, lines[at : at + count])) for at in places}
    assert len(passage) == count
    return list(passage)


def expanded(shown, sources):
    lines, source = [], None
    for line in shown.split("\n"):
        if not (pointer := BY_COUNT.fullmatch(line) or BY_NUMBER.fullmatch(line)):
            lines.append(line)
            continue
        *numbers, name = pointer.groups()
        source = source if name == "that output" else sources[name]
        numbers = [int(each) for each in numbers if each]
        if pointer.re is BY_COUNT:
            count, *place = numbers
            assert place in ([], [len(lines) + 1, len(lines) + count])
            lines += passage_after(lines[-1], count, source)
            continue
        first, last, *there = numbers
        if GUTTER.match(source):
            by_number = {int(GUTTER.match(each)[1]): words(each) for each in source.split("\n") if each}
            start, end = there or (first, last)
            passage = [by_number[number] for number in range(start, end + 1)]
        else:
            passage = passage_after(lines[-1], last - first + 1, source)
        lines += numbered(passage, first).split("\n")
    return "\n".join(lines)


def edited(lines, dice):
    lines = list(lines)
    for _ in range(dice.randrange(5)):
        at, other = dice.randrange(len(lines) + 1), dice.randrange(len(lines) + 1)
        added = dice.choice(
            [[], remarks(dice.random(), 2), [dice.choice(COMMON)] * 4, lines[other : other + 8]]
        )
        lines[at : at + dice.randrange(4)] = added
    return lines


def test_expanding_every_pointer_gives_back_the_text():
    dice, with_pointers = random.Random(16), 0
    for _ in range(300):
        lines = [dice.choice(COMMON) if dice.random() < 0.3 else each for each in remarks(dice.random(), 40)]
        first, second, text = (
            dice.choice(["\n".join(each), numbered(each, dice.choice([1, 95]))]) + dice.choice(["", "\n"])
            for each in (edited(lines, dice) for _ in range(3))
        )
        sources = {"the 1st run": first, "the last run": second}
        shown = folded(text, sources, names_lines=dice.random() < 0.5)
        assert expanded(shown, sources) == text
        with_pointers += shown != text
    assert with_pointers > 250


def test_a_pointer_does_not_follow_a_line_that_the_earlier_text_has_before_other_lines_too():
    heading, first, second = COMMON[3], remarks(1, 8), remarks(2, 8)
    source = "\n".join([heading, *first, heading, *second])
    assert folded("\n".join([heading, *second]), {"the last run": source}).split("\n") == [
        heading,
        second[0],
        "[toolweir: then the same 7 lines as in the last run]",
    ]


def test_a_passage_that_the_earlier_text_has_twice_is_folded():
    passage = "\n".join(remarks(1, 8))
    shown = folded(passage, {"the last run": f"{passage}\nand again\n{passage}"})
    assert shown.endswith("\n[toolweir: then the same 7 lines as in the last run]")


@pytest.mark.parametrize("gutter", [numbered, "\n".join], ids=["numbered", "plain"])
def test_a_text_of_one_repeated_line_is_not_searched_from_each_of_its_lines(gutter):
    """That would take minutes."""
    text = gutter(["x = compute(1)"] * 10_000)
    shown = folded(text, {"the last run": text})
    assert shown == text or shown.endswith("\n[toolweir: lines 2-10000 are the same as in the last run]")
