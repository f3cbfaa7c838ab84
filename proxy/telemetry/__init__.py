"""What Toolweir tells of each call: a trace, metrics, a log line and ledger rows. None of it fails a call."""
