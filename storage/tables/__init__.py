"""The ledger's tables, each with its own type of row."""
