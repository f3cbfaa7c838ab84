"""Printing other people's text. On a terminal, control codes in it are shown and not obeyed."""

import codecs
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from proxy.core.control_codes import printable

if TYPE_CHECKING:
    from rich.progress import Progress


def say(text: object, *, err: bool = False) -> None:
    click.echo(printable(str(text)), err=err)


def write(chunks: Iterable[bytes]) -> None:
    """Exact bytes into a pipe or a file, and harmless ones onto a terminal."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.writelines(chunks)
        return
    for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"):
        sys.stdout.write(printable(text.replace("\r\n", "\n")))


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A title that begins with > marks a column of numbers. In a narrow terminal, the widest is cut."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 200)
    cells = [[Text(printable(" ".join(cell.split()))) for cell in row] for row in rows]
    widths = [max(len(title), *(row[n].cell_len for row in cells)) for n, title in enumerate(titles)]
    widest = widths.index(max(widths))
    widths[widest] = max(console.width - sum(widths) + widths[widest] - 2 * len(widths), 10)
    table = Table(box=None, pad_edge=False)
    for title, width in zip(titles, widths, strict=True):
        is_number = title.startswith(">")
        table.add_column(
            title.lstrip(">"), justify="right" if is_number else "left", no_wrap=True, max_width=width
        )
    for row in cells:
        table.add_row(*row)
    console.print(table)


def progress_bars() -> "Progress":
    """On standard error, and only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(
        console=console, transient=True, disable=not console.is_terminal, redirect_stdout=sys.stdout.isatty()
    )
