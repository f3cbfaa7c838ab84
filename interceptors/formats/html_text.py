"""A web page as its text and links, in Markdown's notation."""

import re
from html.parser import HTMLParser

from interceptors.formats import notices

FIELD = "text"
"""A page is read back as a table with this one column, and a row for each line of its text."""

_PAGE = re.compile(r"<(?:!doctype html|html|head|body|div|p|table|ul|a href)[\s>=]", re.IGNORECASE)
_TAG = re.compile(r"</[a-zA-Z]\w{0,20}>")
_LATEST_START = 2000
_UNSEEN = frozenset(["script", "style", "svg", "template"])
_LINES = frozenset(
    """address article aside blockquote br caption dd details div dl dt fieldset figcaption footer form
    h1 h2 h3 h4 h5 h6 header hr label li main nav ol option p pre section summary table title tr ul""".split()  # noqa: SIM905
)
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)} | {"title": "# ", "li": "- "}
_MARKS = {"del": ("~~", "~~"), "s": ("~~", "~~"), "sup": ("^", ""), "sub": ("_", "")}
_SPAN = re.compile(r"[1-9][0-9]?")
_LONGEST_ADDRESS = 2000
_SPACES = re.compile(r"\s+")
_EMPTY_LINE = re.compile(r"[\s#|-]*+$")


def is_html(text: str) -> bool:
    """It begins as a page does, perhaps behind HTTP headers, and goes on with tags."""
    start = _PAGE.search(text, 0, _LATEST_START)
    if not start or text[: start.start()].rpartition("\n")[2].strip("\ufeff \t")[:1] not in "<":
        return False
    is_document = start[0].lower().startswith(("<!doctype", "<html"))
    return len(_TAG.findall(text, 0, 1_000_000)) > (2 if is_document else min(len(text), 1_000_000) / 400)


def page_text(html: str) -> list[str]:
    """A line for each paragraph, item and row."""
    opening = _PAGE.search(html, 0, _LATEST_START)
    start = opening.start() if opening else 0
    pieces = [html[:start]]
    # A cut can take away the end of a script, which would then hide all that follows.
    for mark in notices.cut_marks(html):
        pieces += [_text_of(html[start : mark.start()]), f"\n{mark[0]}\n"]
        start = mark.end()
    lines = "".join([*pieces, _text_of(html[start:])]).split("\n")
    return [line.rstrip() for line in lines if not _EMPTY_LINE.match(line)]


def _text_of(html: str) -> str:
    reader = _Reader()
    reader.feed(html)
    # `close` would read an unfinished tag again from each of its characters, in quadratic time.
    rest = reader.rawdata
    if rest.startswith("<") or reader.cdata_elem:
        lines = rest.split("\n")[1:][-notices.EDGE_LINES :]
        rest = "".join(f"\n{lines[index]}" for index in sorted(notices.status_lines(lines)))
    return "".join([*reader.pieces, rest])


class _Reader(HTMLParser):
    cdata_elem: str | None

    def __init__(self) -> None:
        super().__init__()
        self.pieces = [""]
        self._unseen = 0
        self._preformatted = 0
        self._in_cell = False
        self._row = self._column = self._next_column = 0
        self._spanned: dict[int, int] = {}
        """For each column that a cell above reaches into, the first row that is free again."""
        self._address: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in _UNSEEN
        self._preformatted += tag == "pre"
        if self._unseen:
            return
        given = {name: _SPACES.sub(" ", value or "")[:_LONGEST_ADDRESS] for name, value in attrs}
        if tag in ("td", "th"):
            self._open_cell(given)
        elif tag in _MARKS:
            self._write(_MARKS[tag][0])
        elif tag in _LINES:
            self._break(tag)
            self._write(_HEADINGS.get(tag, ""))
        elif tag == "a" and not given.get("href", "#").startswith(("#", "javascript:", "data:")):
            self._end_link()
            self._address = given["href"]
            self._write("[")
        elif tag == "img" and given.get("alt"):
            self._write(f"[image: {given['alt']}]")
        elif tag in ("input", "select", "textarea"):
            facts = (f"{name}={given[name]}" for name in ("name", "value", "placeholder") if given.get(name))
            states = (state for state in ("checked", "disabled") if state in given)
            self._write(f"[{' '.join([given.get('type') or tag, *facts, *states])}]")
        elif tag == "meta" and given.get("name") == "description":
            self._write(f"\n{given.get('content', '')}\n")

    def handle_endtag(self, tag: str) -> None:
        self._unseen = max(self._unseen - (tag in _UNSEEN), 0)
        self._preformatted = max(self._preformatted - (tag == "pre"), 0)
        if tag == "a":
            self._end_link()
        elif tag in _MARKS and not self._unseen:
            self._write(_MARKS[tag][1])
        elif tag in _LINES and not self._unseen:
            self._break(tag)

    def handle_data(self, data: str) -> None:
        if self._preformatted and not self._unseen:
            self._write(data)
        elif not self._unseen:
            text = _SPACES.sub(" ", data)
            if self.pieces[-1][-1:].isdigit() and (text[:1].isdigit() or text[:1] in "$€£¥"):
                text = f" {text}"  # Two elements must not run together as one number.
            self._write(text.lstrip() if self.pieces[-1].endswith((" ", "\n", "[")) else text)

    def _open_cell(self, given: dict[str, str]) -> None:
        """A cell that spans rows or columns leaves the others empty, so that each stays under its heading."""
        self._in_cell = True
        column = self._next_column
        while self._spanned.get(column, 0) > self._row:
            column += 1
        self._write(" | " * (column - self._column))
        rows, columns = (given.get(name, "") for name in ("rowspan", "colspan"))
        self._column = column
        self._next_column = column + (int(columns) if _SPAN.fullmatch(columns) else 1)
        if _SPAN.fullmatch(rows):
            self._spanned |= dict.fromkeys(range(column, self._next_column), self._row + int(rows))

    def _break(self, tag: str) -> None:
        """A row or a link stays on one line, whatever blocks it holds."""
        if tag in ("tr", "table") and self._next_column:
            self._row, self._column, self._next_column = self._row + 1, 0, 0
        if tag == "table":
            self._spanned = {}
        if tag in ("tr", "table", "li"):
            self._end_link()
            self._in_cell &= tag == "li"
        if self._in_cell or self._address:
            self.handle_data(" ")
        elif self.pieces[-1] != "- ":
            self._write("\n")

    def _end_link(self) -> None:
        if self._address:
            self._write(f"]({self._address})")
        self._address = None

    def _write(self, text: str) -> None:
        if text:
            self.pieces.append(text)
