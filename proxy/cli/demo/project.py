"""A small project whose noisy test suite has one real failure."""

from pathlib import Path

COMMAND = "python -m unittest -v"

_LIBRARY = '''\
SHEET_UNITS = {"m": 1.0, "cm": 0.01, "ft": 0.3084}


def flow(head, unit, width):
    """Cubic metres a second over a rectangular weir."""
    return 1.84 * width * (head * SHEET_UNITS[unit]) ** 1.5
'''

_TESTS = """\
import sys
import unittest

from weir import flow


class Gauges(unittest.TestCase):
    pass


def add_test(number, unit, per_metre):
    metres, width = 0.2 + number % 17 / 20, 1 + number % 5

    def test(self):
        head = round(metres * per_metre, 4)
        print(f"station {number}: head {head} {unit}, width {width} m", file=sys.stderr)
        self.assertAlmostEqual(flow(head, unit, width), 1.84 * width * metres**1.5, places=2)

    setattr(Gauges, f"test_station_{number:03}", test)


for number in range(600):
    add_test(number, *(("ft", 3.28084) if number == 412 else ("cm", 100) if number % 3 else ("m", 1)))
"""


def write_project(folder: Path) -> Path:
    folder.mkdir()
    (folder / "weir.py").write_text(_LIBRARY)
    (folder / "test_gauges.py").write_text(_TESTS)
    return folder
