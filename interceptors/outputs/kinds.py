"""Tells what a result is: from its content first, and from its call second."""

import enum
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

from interceptors import digests
from interceptors.digests.handlers import session_search, snapshot
from interceptors.digests.source import Source
from interceptors.formats import data, diffs, html_text, listings
from interceptors.formats.line_mix import LineMix, Look, line_mix
from interceptors.formats.tables import Block, Lines, Table
from interceptors.outputs.calls import NamedFiles, is_source_name

# No model edits a larger text in one piece, so beyond this only a plain read of a file keeps it whole.
MAX_WORKING_CHARACTERS = 400_000

# Source has this share of lines that are plainly code. The rest is documentation, labels and the like.
_CODE_SHARE, _CODE_SHARE_OF_A_NAMED_FILE = 0.5, 0.2
# Errors quote source, and tracebacks quote whole functions. But source has next to no reports in it.
_REPORTS_IN_SOURCE, _ACTIVITY_IN_SOURCE = 0.03, 0.15
# A script may print a file and then run its tests. This much source protects the whole.
_SOURCE_PASSAGES = 0.2
# Source has next to no paragraphs, so a text with this many is an article, however much markup it has.
_PARAGRAPH_SHARE = 0.3
# A command may print a script and then run it. A log of this many data budgets is not worth that script.
_FLOOD_BUDGETS = 4
_LOG_SHARE = 0.3
# With less variety than this, the lines count something off, and folding them loses nothing.
_LOG_VARIETY = 0.3
_DOCUMENTS = (".md", ".markdown", ".rst", ".tex", ".org")
_TEMPLATES = (".html", ".htm", ".xhtml", ".vue", ".svelte", ".php", ".jsp", ".erb", ".j2", ".jinja2", ".xml")
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ipynb")
# A file that is nothing but records has at most this many lines of other values.
_LINES_BESIDE_RECORDS, _LEAST_RECORDS = 8, 10


class ResultKind(enum.Enum):
    WORKING_MATERIAL = enum.auto()
    """The model edits, quotes or obeys it."""
    DIFF = enum.auto()
    DATA = enum.auto()
    LISTING = enum.auto()
    """Also search hits."""
    HTML = enum.auto()
    TEXT = enum.auto()
    """Something to read that is none of the others, such as a page or a browser's snapshot."""
    LOG = enum.auto()


class Content:
    """A result's text, with whatever had to be read from it to tell its kind."""

    def __init__(self, source: Source, unformatted: str, files: NamedFiles) -> None:
        """`unformatted` is the text before its JSON was laid out in lines."""
        self._source = source
        self._unformatted = unformatted
        self._files = files

    def kind(self, data_budget: int, *, may_be_working: bool = True) -> ResultKind:
        source = self._source
        if may_be_working and self._is_a_file_to_work_on(data_budget):
            return ResultKind.WORKING_MATERIAL
        if diffs.is_diff(self._lines):
            return ResultKind.DIFF
        if session_search.applies(source) or snapshot.applies(source):
            return ResultKind.TEXT
        if self._hits and not self._sums_up_a_run(self._hits):
            return ResultKind.LISTING
        editable = may_be_working and len(source.text) <= MAX_WORKING_CHARACTERS
        if html_text.is_html(source.text):
            is_template = editable and self._files.name_any(*_TEMPLATES)
            return ResultKind.WORKING_MATERIAL if is_template else ResultKind.HTML
        if editable and self._reads_as_working_material(data_budget):
            return ResultKind.WORKING_MATERIAL
        return self._kind_of_output(data_budget)

    def _kind_of_output(self, data_budget: int) -> ResultKind:
        guessed = any(isinstance(block, Table) and block.is_guessed for block in self.blocks)
        # Laying JSON out gives its long texts their own lines, so reports among them are logs in its fields.
        if self._source.text != self._unformatted and self._has_reports():
            return ResultKind.LOG
        if self.blocks and not (guessed and (self._has_reports() or self._source.exit_code)):
            return ResultKind.DATA
        if self._has_reports():
            return ResultKind.LOG
        if self.listing and not self._sums_up_a_run(self.listing):
            return ResultKind.LISTING
        # Records that a script printed look as routine as progress does. If they fit, they go whole.
        may_be_records = len(self._source.text) <= data_budget and self._mix.records > _LOG_VARIETY
        are_records = may_be_records and self._mix.share(Look.ACTIVITY) < _LOG_SHARE
        is_routine = self._is_routine() and not are_records
        is_log = self._source.exit_code or is_routine or digests.reports_a_run(self._source)
        return ResultKind.LOG if is_log else ResultKind.TEXT

    @cached_property
    def blocks(self) -> Sequence[Block]:
        return data.read_data(self._unformatted) or []

    @cached_property
    def listing(self) -> listings.Listing | None:
        return self._hits or listings.read_entries(self._bare_lines)

    @cached_property
    def _hits(self) -> listings.Listing | None:
        return listings.read_hits(self._bare_lines)

    @cached_property
    def _bare_lines(self) -> list[str]:
        return [line.removesuffix("\r") for line in self._lines] if "\r" in self._source.text else self._lines

    @cached_property
    def _lines(self) -> list[str]:
        """Empty for a text that is too large to be read as anything but a log."""
        text = self._source.text
        return diffs.diff_lines(text) if len(text) <= data.MAX_CHARACTERS else []

    @cached_property
    def _mix(self) -> LineMix:
        return line_mix(self._source.text)

    def _is_a_file_to_work_on(self, data_budget: int) -> bool:
        """A file that was read is one, unless its name doesn't settle it and it holds a log or bulk data."""
        printed, size = self._files.printed, len(self._unformatted)
        if self._files.opens_a_table and size <= data_budget:
            return True
        if any(not path or (is_source_name(path) and not path.endswith(".json")) for path in printed):
            return size <= _FLOOD_BUDGETS * data_budget or not self._has_reports()
        return bool(printed) and not self._has_reports() and not self._is_bulk_data(data_budget)

    def _reads_as_working_material(self, data_budget: int) -> bool:
        mix, files = self._mix, self._files
        if (mix.paragraphs > _PARAGRAPH_SHARE or mix.share(Look.PROSE) > 0.5) and not self._has_reports():
            # Prose is there to be read, like a page, unless it is a document of the user's own.
            has_code = files.opened_by_script or mix.share(Look.CODE) >= _CODE_SHARE_OF_A_NAMED_FILE
            return files.name_any(*_DOCUMENTS) or (bool(files.named) and has_code and not self.blocks)
        if files.named and mix.source_passages >= _SOURCE_PASSAGES:
            return True
        if mix.share(Look.REPORT) > _REPORTS_IN_SOURCE or mix.share(Look.ACTIVITY) > _ACTIVITY_IN_SOURCE:
            return False
        if not files.named and self._source.text.lstrip().startswith("<?xml"):
            return len(self._source.text) <= data_budget
        may_be_printed = files.named and (files.opened_by_script or files.name_any(*_DOCUMENTS))
        if may_be_printed and not self._is_other_output():
            return True
        if (
            files.name_any(*_SETTINGS)
            and mix.share(Look.OTHER, Look.PROSE) < 0.5
            and mix.share(Look.CODE) < 0.5
        ):
            return not self._is_bulk_data(data_budget)
        if mix.share(Look.CODE) >= _CODE_SHARE:
            return bool(files.named) or not self._source.exit_code
        return bool(files.named) and mix.share(Look.CODE) >= _CODE_SHARE_OF_A_NAMED_FILE and not self.blocks

    def _is_other_output(self) -> bool:
        return bool(self._source.exit_code or self.blocks or self.listing or self._is_routine())

    def _is_bulk_data(self, data_budget: int) -> bool:
        """It is too large to go whole, and has little but records. Settings can hold long lists too."""
        if len(self._unformatted) <= data_budget:
            return False
        records = sum(len(block.rows) for block in self.blocks if isinstance(block, Table))
        others = sum(len(block.lines) for block in self.blocks if isinstance(block, Lines))
        return records >= _LEAST_RECORDS and others <= _LINES_BESIDE_RECORDS

    def _has_reports(self) -> bool:
        return self._mix.share(Look.REPORT) >= _LOG_SHARE

    def _is_routine(self) -> bool:
        mix = self._mix
        if mix.share(Look.SETTING, Look.CODE) > 0.8:
            return False
        return mix.share(Look.REPORT, Look.ACTIVITY) >= _LOG_SHARE or mix.variety < _LOG_VARIETY

    def _sums_up_a_run(self, listing: listings.Listing) -> bool:
        """Only the other lines tell a linter's findings from hits, or a build's files from a listing."""
        others = compress(listing.lines, (prefix is None for prefix in listing.prefixes))
        return digests.has_a_verdict(Source("\n".join(others)))
