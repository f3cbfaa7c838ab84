"""The rows that quote an artifact, and so must go when it does."""

from collections.abc import Sequence

from storage.ledger.connection import Connection, slots
from storage.tables import evals


def erase(ledger: Connection, artifact_ids: Sequence[str]) -> None:
    """Their digests, their calls' arguments, and the stubs, hidden rounds and excerpts that show them."""
    among = f"artifact IN {slots(1, len(artifact_ids))}"
    quoting = f"key IN (SELECT key FROM quotes WHERE {among})"
    for sql in (
        f"DELETE FROM pins WHERE {among} AND artifact != '' AND length(value) > 0",
        *(f"DELETE FROM {table} WHERE {quoting}" for table in ("rounds", "revisions", "released_pins")),
        f"DELETE FROM quotes WHERE {among}",
        f"UPDATE grants SET arguments = '' WHERE {among}",
    ):
        ledger.execute(sql, artifact_ids)
    evals.erase_excerpts(ledger, artifact_ids)


def erase_in_conversations(ledger: Connection, conversations: Sequence[str]) -> None:
    """Their hidden rounds, pointers and stubs."""
    for table in ("rounds", "revisions"):
        rows = f"FROM {table} WHERE conversation IN {slots(1, len(conversations))}"
        ledger.execute(f"DELETE FROM quotes WHERE key IN (SELECT key {rows})", conversations)
        ledger.execute(f"DELETE {rows}", conversations)
