"""The parts of storage, put together over a data folder or over servers."""

import contextlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from storage.artifacts.catalogue import Catalogue, State
from storage.artifacts.files import Files
from storage.artifacts.originals import Artifacts
from storage.artifacts.retention import Pruned, Pruner, Retention
from storage.backends.folder import Folder
from storage.backends.location import Servers
from storage.backends.sqlite import FullDiskLedger, SqliteLedger
from storage.errors import LedgerError, NewerLedgerError, StoreError
from storage.forgetting import Forgetter
from storage.ledger.base import Ledger
from storage.tables import expiry, facts, quotes
from storage.tables.calls import Calls
from storage.tables.dispatches import Dispatches
from storage.tables.evals import Evals
from storage.tables.holds import Holds
from storage.tables.keyed import KeyedTable
from storage.tables.pins import Delivery, Pin, Pins, Receipt, UntrustedMark
from storage.tables.released import Released
from storage.tables.reports import Reports
from storage.tables.tickets import Tickets
from storage.tables.turns import QuotingTable, RevisionSet, Rounds, Turns
from storage.tables.upstream_facts import Owner, ToolHint
from storage.tables.warming import Warming

LEDGER_FILE = "ledger.sqlite"
_SAMPLED_ARTIFACTS = 5
# With less than this free, SQLite may be unable to open its log, or to note what was pruned.
_WORKING_BYTES = 8 * 2**20


class Store:
    """Nothing touches the disk or the network until it is used."""

    def __init__(
        self,
        folder: Path,
        retention: Retention | None = None,
        clock: Callable[[], float] = time.time,
        servers: Servers = Servers(),  # noqa: B008 (it is frozen)
    ) -> None:
        """Raises LedgerError or StoreError for a server that can't even be tried."""
        self.servers = servers
        self.files = files = _bucket(servers.artifacts) if servers.artifacts else Folder(folder / "artifacts")
        self._folder, self._clock = folder, clock
        self.ledger = _postgres(servers.ledger) if servers.ledger else SqliteLedger(folder / LEDGER_FILE)
        self.catalogue = Catalogue(self.ledger)
        self.pruner = Pruner(self.ledger, self.catalogue, files, clock, quotes.erase)
        self.forgetter = Forgetter(folder, self.ledger, files)
        self.artifacts = Artifacts(files, self.catalogue, self.pruner, retention or Retention(), clock)
        self.pins = Pins(self.ledger)
        self.receipts = KeyedTable(self.ledger, "receipts", Receipt)
        self.deliveries = KeyedTable(self.ledger, "deliveries", Delivery)
        self.untrusted_marks = KeyedTable(self.ledger, "untrusted_marks", UntrustedMark)
        self.owners = KeyedTable(self.ledger, "owners", Owner)
        self.handles = KeyedTable(self.ledger, "handles", Owner)
        self.tool_hints = KeyedTable(self.ledger, "tool_hints", ToolHint)
        self.turns = Turns(self.ledger)
        self.rounds = QuotingTable(self.ledger, "rounds", Rounds)
        self.revisions = QuotingTable(self.ledger, "revisions", RevisionSet)
        self.released = Released(self.ledger)
        self.calls = Calls(self.ledger)
        self.evals = Evals(self.ledger)
        self.reports = Reports(self.ledger)
        self.holds = Holds(self.ledger, clock)
        self.warming = Warming(self.ledger)
        self.tickets = Tickets(self.ledger, clock)
        self.dispatches = Dispatches(self.ledger, clock)
        self.damaged_artifacts = 0
        self.ledger.on_replaced.append(self._write_back)
        for part in (self.catalogue, self.pins, self.rounds, self.revisions):
            self.forgetter.on_forgotten.append(part.clear_memory)

    @property
    def problems(self) -> dict[str, str]:
        parts = {"store": self.artifacts.problem, "ledger": self.ledger.problem}
        return {part: problem for part, problem in parts.items() if problem}

    @property
    def warnings(self) -> dict[str, str]:
        """Damage that has been done. The store works, and sending calls elsewhere would mend nothing."""
        found = {}
        if self.damaged_artifacts:
            found["damaged_artifacts"] = (
                f"damaged artifacts: {self.damaged_artifacts:,}; toolweir artifacts verify lists them"
            )
        if aside := self.ledger.set_aside:
            found["damaged_ledger"] = f"the ledger was rebuilt, and the damaged one is kept in {aside[-1]}"
        return found

    def digests_in(self, conversation: str, artifact_id: str) -> list[Pin]:
        """Those that one conversation got, in order. Another may have got others. Raises LedgerError."""
        results = self.reports.results_of(conversation, artifact_id)
        found = self.pins.get([bytes.fromhex(each["pin"]) for each in results if each["pin"]])
        if digests := [found[name] for each in results if (name := bytes.fromhex(each["pin"])) in found]:
            return digests
        # The first release has no row for a relay's digest, and only a size in its other rows.
        sizes = {each["shown_size"] for each in results}
        known = self.pins.digests_of(artifact_id)
        return [pin for pin in known if len(pin.value) in sizes or (len(known) == 1 and not results)]

    def check_servers(self) -> None:
        """Raises LedgerError or StoreError. At the start, that most likely means a wrong setting."""
        if self.servers.ledger:
            self.catalogue.count_corrupt()
        if self.servers.artifacts:
            try:
                self.files.probe()
            except OSError as error:
                raise StoreError(f"the store {self.files.label} can't be used: {error.strerror}") from error

    def start(self) -> None:
        """Migrate, and look for faults. Only a ledger from a later release stops us."""
        try:
            self.forgetter.follow()
        except NewerLedgerError:
            raise
        except LedgerError:
            pass
        self.artifacts.probe()

    def check_where_files_are(self) -> None:
        """Raises StoreError if the ledger has them in another bucket, and they were not copied here."""
        bucket = facts.read(self.ledger, facts.FILES)
        if bucket and bucket != self.servers.artifacts:
            newest = [
                each for each in self.catalogue.newest(None, _SAMPLED_ARTIFACTS) if each.state is State.LIVE
            ]
            if newest and not any(self.files.size(each.raw_file) for each in newest):
                raise StoreError(
                    f"this ledger's artifacts are in {bucket}, and not in {self.files.label}; "
                    f"give --artifacts {bucket}, or copy them"
                )

    def note_where_files_are(self) -> None:
        if facts.read(self.ledger, facts.FILES) != self.servers.artifacts:
            self.ledger.write([facts.setting(facts.FILES, self.servers.artifacts)])

    def recover(self) -> None:
        self.count_damage()
        self.ledger.repair()
        self.ledger.catch_up()
        if not self.ledger.problem:
            with contextlib.suppress(LedgerError):
                self.forgetter.follow()
        if self.artifacts.problem:
            self.artifacts.probe()

    def count_damage(self) -> None:
        """The ledger has the count, since another process may have found the damage, or mended it."""
        if not self.ledger.problem:
            with contextlib.suppress(LedgerError):
                self.damaged_artifacts = self.catalogue.count_corrupt()

    def sweep(self) -> None:
        """Apply the retention settings. What a failure leaves is due again at the next sweep."""
        with contextlib.suppress(LedgerError, OSError):
            self.free_disk(self.artifacts.retention)
            self.prune(self.artifacts.retention)

    def prune(self, retention: Retention) -> Pruned:
        """Raises LedgerError or OSError."""
        expiry.prune_handles(self.ledger, self._clock())
        if retention.seconds is not None:  # first, so that a bucket that is away does not keep them
            expiry.prune_records(self.ledger, self._clock() - retention.seconds)
        pruned = self.pruner.prune(retention)
        if pruned.artifacts or retention.seconds is not None:
            self.ledger.empty_log()
        return pruned

    def free_disk(self, retention: Retention) -> None:
        """On a full disk, remove the files that are due, so that there is room to prune their rows."""
        if self.servers or retention == Retention() or shutil.disk_usage(self._folder).free >= _WORKING_BYTES:
            return
        ledger = FullDiskLedger(self._folder / LEDGER_FILE)
        pruner = Pruner(ledger, Catalogue(ledger), self.files, self._clock, quotes.erase)
        for artifact in pruner.due(retention):
            for name in artifact.files:
                self.files.remove(name)

    def close(self) -> None:
        self.ledger.close()

    def _write_back(self) -> None:
        self.ledger.write([facts.setting(facts.OWNERS_LOST, "yes")])
        self.catalogue.write_back(self.files.size)
        of_results = self.pins, self.receipts, self.deliveries, self.untrusted_marks
        of_upstreams = self.owners, self.handles, self.tool_hints
        for table in (*of_results, *of_upstreams, self.rounds, self.revisions, self.turns):
            table.write_back()


def _postgres(url: str) -> Ledger:
    try:
        from storage.backends.postgres import PostgresLedger
    except ImportError as error:
        raise LedgerError(_lacking("a ledger in PostgreSQL", "postgres")) from error
    return PostgresLedger(url)


def _bucket(url: str) -> Files:
    try:
        from storage.backends.s3 import Bucket
    except ImportError as error:
        raise StoreError(_lacking("a store in S3", "s3")) from error
    return Bucket(url)


def _lacking(what: str, extra: str) -> str:
    return (
        f"{what} needs the extra `{extra}`: in Toolweir's source folder, run uv tool install '.[postgres,s3]'"
    )
