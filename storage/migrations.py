"""The ledger's schema, as numbered steps. A released step never changes: add another."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE artifacts (
            id TEXT PRIMARY KEY,
            sha256 TEXT NOT NULL UNIQUE,
            view INTEGER NOT NULL,
            raw_size INTEGER NOT NULL,
            text_size INTEGER NOT NULL,
            lines INTEGER NOT NULL,
            stored_size INTEGER NOT NULL,
            state TEXT NOT NULL CHECK (state IN ('live', 'corrupt', 'pruned')),
            last_used REAL NOT NULL
        )""",
        "CREATE INDEX artifacts_by_use ON artifacts (state, last_used, stored_size)",
        """CREATE TABLE grants (
            caller TEXT NOT NULL,
            artifact TEXT NOT NULL,
            tool TEXT NOT NULL,
            arguments TEXT NOT NULL,
            created REAL NOT NULL,
            PRIMARY KEY (artifact, caller)
        )""",
        "CREATE INDEX grants_by_age ON grants (created)",
        "CREATE TABLE pins (key BLOB PRIMARY KEY, value BLOB NOT NULL, created REAL NOT NULL)",
        """CREATE TABLE pin_sources (
            artifact TEXT NOT NULL,
            pin BLOB NOT NULL,
            PRIMARY KEY (artifact, pin)
        ) WITHOUT ROWID""",
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY,
            started REAL NOT NULL,
            seconds REAL NOT NULL,
            caller TEXT NOT NULL,
            upstream TEXT NOT NULL,
            method TEXT NOT NULL,
            path TEXT NOT NULL,
            model TEXT NOT NULL,
            status INTEGER NOT NULL,
            outcome TEXT NOT NULL,
            rounds INTEGER NOT NULL,
            received_bytes INTEGER NOT NULL,
            sent_bytes INTEGER NOT NULL,
            input_tokens INTEGER NOT NULL,
            cached_tokens INTEGER NOT NULL,
            output_tokens INTEGER NOT NULL
        )""",
        "CREATE INDEX calls_by_age ON calls (started)",
    ),
)
