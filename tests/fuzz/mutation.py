"""Changes that random bytes seldom make: one JSON value for another, and whole lines moved."""

import re

_VALUE = re.compile(
    rb'(?<=[:,\[]) ?(?:"(?:[^"\\]|\\.)*+"(?!:)|[-\d.e]++|true|false|null|\{[^{}]*+\}|\[[^\[\]]*+\])'
)
_ODD_VALUES = (
    *(b"null", b"true", b"0", b"-1", b"1.5", b"1e999", b"NaN", b"9" * 20, b"9" * 5000),
    *(b'""', b'"\\ud83d"', b'"\xff"', b'"%b"' % (b"long\\n" * 400)),
    *(b"[]", b"[1]", b"[{}]", b"{}", b'{"a": 1}'),
    *(b"[" * depth + b"]" * depth for depth in (240, 700, 1010)),
    b'{"a":' * 240 + b"1" + b"}" * 240,
)


def swap_value(data, dice):
    if not (values := list(_VALUE.finditer(data))):
        return data
    old = dice.choice(values)
    new = dice.choice(_ODD_VALUES) if dice.random() < 0.7 else dice.choice(values)[0]
    return data[: old.start()] + new + data[old.end() :]


def move_lines(data, dice):
    """Drops a few lines, or copies them elsewhere."""
    lines = data.splitlines(keepends=True)
    start = dice.randrange(len(lines) + 1)
    passage = slice(start, start + dice.randint(1, 4))
    if dice.random() < 0.4:
        del lines[passage]
    else:
        lines.insert(dice.randrange(len(lines) + 1), b"".join(lines[passage]))
    return b"".join(lines)
