"""The ledger's schema, as numbered migrations. A released one never changes: add another.

Their statements are written for SQLite. `backends/postgres.py` swaps the names of the types.
"""

from collections.abc import Callable

from storage.ledger.connection import Connection
from storage.ledger.third_migration import note_artifacts_in_evals, sort_pins

Step = str | Callable[[Connection], None]

MIGRATIONS: tuple[tuple[Step, ...], ...] = (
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
            reply_bytes INTEGER NOT NULL,
            input_tokens INTEGER NOT NULL,
            cached_tokens INTEGER NOT NULL,
            output_tokens INTEGER NOT NULL,
            charged_tokens INTEGER NOT NULL,
            operation TEXT NOT NULL,
            rpc_method TEXT NOT NULL,
            tool TEXT NOT NULL,
            resolved_model TEXT NOT NULL,
            host TEXT NOT NULL,
            left_machine INTEGER NOT NULL,
            denied INTEGER NOT NULL,
            error TEXT NOT NULL,
            run TEXT NOT NULL,
            session TEXT NOT NULL,
            lineage_trace TEXT NOT NULL,
            edge TEXT NOT NULL,
            parent_edge TEXT NOT NULL,
            hop INTEGER,
            task TEXT,
            trace_id TEXT NOT NULL,
            conversation TEXT NOT NULL,
            first_chunk_seconds REAL,
            proxy_seconds REAL NOT NULL,
            tool_seconds REAL,
            context_tokens INTEGER NOT NULL,
            system_tokens INTEGER NOT NULL,
            schema_tokens INTEGER NOT NULL,
            tool_output_tokens INTEGER NOT NULL,
            dialogue_tokens INTEGER NOT NULL,
            unshortened_tokens INTEGER NOT NULL,
            saved_tokens INTEGER NOT NULL,
            possible_tokens INTEGER NOT NULL,
            digests INTEGER NOT NULL,
            retrievals INTEGER NOT NULL,
            prefix_breaks INTEGER NOT NULL
        )""",
        "CREATE INDEX calls_by_age ON calls (started)",
        # Far narrower than the table, so a filter that matches little scans it quickly.
        """CREATE INDEX calls_in_brief
            ON calls (id, caller, upstream, operation, model, status, outcome, started)""",
        "CREATE INDEX calls_denied ON calls (id) WHERE denied = 1",
        "CREATE INDEX calls_that_left ON calls (id) WHERE left_machine = 1",
        "CREATE INDEX calls_by_trace ON calls (trace_id)",
        "CREATE INDEX calls_by_lineage ON calls (lineage_trace) WHERE lineage_trace != ''",
        "CREATE INDEX calls_by_conversation ON calls (conversation) WHERE conversation != ''",
        "CREATE INDEX calls_by_run ON calls (run) WHERE run != ''",
        """CREATE TABLE traffic (
            day INTEGER NOT NULL,
            caller TEXT NOT NULL,
            upstream TEXT NOT NULL,
            last_call REAL NOT NULL,
            seconds REAL NOT NULL,
            calls INTEGER NOT NULL,
            denials INTEGER NOT NULL,
            errors INTEGER NOT NULL,
            sent_bytes INTEGER NOT NULL,
            bytes_that_left INTEGER NOT NULL,
            tokens_that_left INTEGER NOT NULL,
            input_tokens INTEGER NOT NULL,
            cached_tokens INTEGER NOT NULL,
            output_tokens INTEGER NOT NULL,
            charged_tokens INTEGER NOT NULL,
            system_tokens INTEGER NOT NULL,
            schema_tokens INTEGER NOT NULL,
            tool_output_tokens INTEGER NOT NULL,
            dialogue_tokens INTEGER NOT NULL,
            saved_tokens INTEGER NOT NULL,
            possible_tokens INTEGER NOT NULL,
            digests INTEGER NOT NULL,
            retrievals INTEGER NOT NULL,
            prefix_breaks INTEGER NOT NULL,
            PRIMARY KEY (day, caller, upstream)
        ) WITHOUT ROWID""",
        """CREATE TABLE conversations (
            id TEXT PRIMARY KEY,
            caller TEXT NOT NULL,
            upstream TEXT NOT NULL,
            model TEXT NOT NULL,
            session TEXT NOT NULL,
            started REAL NOT NULL,
            last_call REAL NOT NULL,
            calls INTEGER NOT NULL,
            tokens INTEGER NOT NULL,
            unshortened_tokens INTEGER NOT NULL,
            trace_id TEXT,
            root_span TEXT,
            reply BLOB,
            replied REAL,
            prompt_bytes INTEGER,
            tool_output_bytes INTEGER,
            prompt_tokens INTEGER,
            kept_out_bytes INTEGER,
            kept_out_tokens INTEGER
        )""",
        "CREATE INDEX conversations_by_age ON conversations (last_call, caller)",
        "CREATE INDEX conversations_by_reply ON conversations (reply)",
        "CREATE INDEX conversations_by_tokens ON conversations (tokens, last_call, caller)",
        """CREATE INDEX conversations_by_unshortened_tokens
            ON conversations (unshortened_tokens, last_call, caller)""",
        """CREATE TABLE results (
            started REAL NOT NULL,
            conversation TEXT NOT NULL,
            tool TEXT NOT NULL,
            decision TEXT NOT NULL,
            handler TEXT NOT NULL,
            artifact TEXT NOT NULL,
            size INTEGER NOT NULL,
            shown_size INTEGER NOT NULL,
            tokens INTEGER NOT NULL,
            shown_tokens INTEGER NOT NULL,
            possible_tokens INTEGER NOT NULL,
            seconds REAL
        )""",
        "CREATE INDEX results_by_conversation ON results (conversation)",
        "CREATE INDEX results_by_age ON results (started)",
        """CREATE TABLE tool_totals (
            day INTEGER NOT NULL,
            caller TEXT NOT NULL,
            tool TEXT NOT NULL,
            seconds REAL NOT NULL,
            results INTEGER NOT NULL,
            digests INTEGER NOT NULL,
            timed INTEGER NOT NULL,
            size INTEGER NOT NULL,
            largest INTEGER NOT NULL,
            tokens INTEGER NOT NULL,
            shown_tokens INTEGER NOT NULL,
            possible_tokens INTEGER NOT NULL,
            PRIMARY KEY (day, caller, tool)
        ) WITHOUT ROWID""",
        """CREATE TABLE offered_tools (
            caller TEXT NOT NULL,
            tool TEXT NOT NULL,
            size INTEGER NOT NULL,
            seen REAL NOT NULL,
            PRIMARY KEY (caller, tool)
        ) WITHOUT ROWID""",
        """CREATE TABLE evals (
            id TEXT PRIMARY KEY,
            created REAL NOT NULL,
            caller TEXT NOT NULL,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX evals_by_age ON evals (created)",
    ),
    (
        """CREATE TABLE holds (
            id TEXT PRIMARY KEY,
            caller TEXT NOT NULL,
            upstream TEXT NOT NULL,
            calls INTEGER NOT NULL,
            started REAL NOT NULL,
            lease REAL NOT NULL
        )""",
        "CREATE INDEX holds_by_edge ON holds (caller, upstream, started)",
        """CREATE TABLE spending (
            caller TEXT NOT NULL,
            upstream TEXT NOT NULL,
            day INTEGER NOT NULL,
            tokens INTEGER NOT NULL,
            PRIMARY KEY (caller, upstream)
        )""",
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    ),
    (
        "ALTER TABLE pins RENAME TO released_pins",
        "CREATE INDEX released_pins_by_age ON released_pins (created)",
        """CREATE TABLE pins (
            key BLOB PRIMARY KEY,
            decision TEXT NOT NULL,
            artifact TEXT NOT NULL,
            handler TEXT NOT NULL,
            value BLOB NOT NULL,
            created REAL NOT NULL
        )""",
        "CREATE INDEX pins_by_artifact ON pins (artifact) WHERE artifact != ''",
        "CREATE INDEX pins_by_age ON pins (created) WHERE artifact = ''",
        """CREATE TABLE receipts (
            key BLOB PRIMARY KEY,
            artifact TEXT NOT NULL,
            size INTEGER NOT NULL,
            handler TEXT NOT NULL,
            created REAL NOT NULL
        )""",
        "CREATE TABLE untrusted_marks (key BLOB PRIMARY KEY, opening BLOB NOT NULL, created REAL NOT NULL)",
        "CREATE TABLE owners (key BLOB PRIMARY KEY, caller TEXT NOT NULL, created REAL NOT NULL)",
        "CREATE TABLE tool_hints (key BLOB PRIMARY KEY, read_only INTEGER NOT NULL, created REAL NOT NULL)",
        "CREATE TABLE handles (key BLOB PRIMARY KEY, caller TEXT NOT NULL, created REAL NOT NULL)",
        "CREATE INDEX handles_by_age ON handles (created)",
        "ALTER TABLE holds ADD COLUMN run TEXT NOT NULL DEFAULT ''",
        sort_pins,
        "ALTER TABLE pin_sources RENAME TO quotes",
        "ALTER TABLE quotes RENAME COLUMN pin TO key",
        "DELETE FROM quotes WHERE EXISTS (SELECT 1 FROM pins WHERE pins.key = quotes.key)",
        "CREATE INDEX quotes_by_key ON quotes (key)",
        """CREATE TABLE turns (
            prompt BLOB NOT NULL,
            created REAL NOT NULL,
            id BLOB NOT NULL,
            parent BLOB NOT NULL,
            conversation TEXT NOT NULL,
            reply BLOB NOT NULL,
            outline BLOB NOT NULL,
            session BLOB NOT NULL,
            system BLOB NOT NULL,
            upstream TEXT NOT NULL,
            dialect TEXT NOT NULL,
            had_tools INTEGER NOT NULL,
            offer BLOB,
            earlier_rounds BLOB NOT NULL,
            own_rounds BLOB NOT NULL,
            revisions BLOB NOT NULL,
            forms INTEGER,
            alias TEXT NOT NULL,
            rung TEXT NOT NULL,
            reasoning INTEGER NOT NULL,
            moved INTEGER NOT NULL,
            prompt_bytes INTEGER NOT NULL,
            tool_output_bytes INTEGER NOT NULL,
            prompt_tokens INTEGER NOT NULL,
            kept_out_bytes INTEGER NOT NULL,
            kept_out_tokens INTEGER NOT NULL,
            trace_id TEXT NOT NULL,
            root_span TEXT NOT NULL,
            PRIMARY KEY (prompt, created, id)
        )""",
        "CREATE INDEX turns_by_conversation ON turns (conversation)",
        "CREATE INDEX turns_that_moved ON turns (session, alias, created) WHERE moved = 1",
        "CREATE TABLE offers (key BLOB PRIMARY KEY, tools BLOB NOT NULL)",
        """CREATE TABLE rounds (
            key BLOB PRIMARY KEY,
            conversation TEXT NOT NULL,
            depth INTEGER NOT NULL,
            upstream TEXT NOT NULL,
            dialect TEXT NOT NULL,
            entries BLOB NOT NULL,
            loaded_tools BLOB NOT NULL,
            created REAL NOT NULL
        )""",
        "CREATE INDEX rounds_by_conversation ON rounds (conversation)",
        """CREATE TABLE revisions (
            key BLOB PRIMARY KEY,
            conversation TEXT NOT NULL,
            entries BLOB NOT NULL,
            created REAL NOT NULL
        )""",
        "CREATE INDEX revisions_by_conversation ON revisions (conversation)",
        """CREATE TABLE batches (
            id TEXT PRIMARY KEY,
            started REAL NOT NULL,
            created REAL NOT NULL,
            conversation TEXT NOT NULL,
            caller TEXT NOT NULL,
            upstream TEXT NOT NULL,
            trace_id TEXT NOT NULL,
            occasion TEXT NOT NULL,
            follows_prompt INTEGER NOT NULL,
            results INTEGER NOT NULL,
            freed_tokens INTEGER NOT NULL,
            prefill_tokens INTEGER NOT NULL,
            hiding INTEGER NOT NULL,
            warm_ups INTEGER NOT NULL,
            warm_up_seconds REAL NOT NULL,
            warm_up_tokens INTEGER NOT NULL
        )""",
        "CREATE INDEX batches_by_conversation ON batches (conversation, created)",
        "CREATE INDEX batches_by_age ON batches (started)",
        "ALTER TABLE calls ADD COLUMN batches INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE calls ADD COLUMN rereads INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE conversations ADD COLUMN batches INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE conversations ADD COLUMN rereads INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE traffic ADD COLUMN batches INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE traffic ADD COLUMN rereads INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE traffic ADD COLUMN warm_ups INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE traffic ADD COLUMN warm_up_seconds REAL NOT NULL DEFAULT 0",
        "CREATE INDEX calls_by_session ON calls (session, id) WHERE session != ''",
        "CREATE INDEX calls_by_parent_edge ON calls (parent_edge) WHERE parent_edge != ''",
        "DROP INDEX artifacts_by_use",
        """CREATE INDEX artifacts_by_use
            ON artifacts (last_used, id, stored_size, state) WHERE state != 'pruned'
        """,
        "CREATE INDEX artifacts_corrupt ON artifacts (id) WHERE state = 'corrupt'",
        """CREATE TABLE appearances (
            artifact TEXT NOT NULL,
            place TEXT NOT NULL,
            PRIMARY KEY (artifact, place)
        ) WITHOUT ROWID""",
        """INSERT INTO appearances
            SELECT DISTINCT artifact, conversation FROM results WHERE artifact != '' AND conversation != ''
        """,
        note_artifacts_in_evals,
        "CREATE INDEX appearances_by_place ON appearances (place)",
        "CREATE TABLE forgotten (artifact TEXT PRIMARY KEY, created REAL NOT NULL)",
    ),
    (
        *(
            f"ALTER TABLE {table} ADD COLUMN {column} NOT NULL DEFAULT 0"
            for table in ("calls", "traffic")
            for column in (
                "kept_out_tokens INTEGER",
                "injected_tokens INTEGER",
                "retrieved_tokens INTEGER",
                "batch_tokens INTEGER",
                "timed_tokens INTEGER",
                "timed_seconds REAL",
                "cache_reported_tokens INTEGER",
            )
        ),
        "ALTER TABLE traffic ADD COLUMN probes INTEGER NOT NULL DEFAULT 0",
        "UPDATE traffic SET cache_reported_tokens = input_tokens WHERE cached_tokens > 0",
        "ALTER TABLE calls ADD COLUMN category TEXT NOT NULL DEFAULT ''",
        """UPDATE calls SET
            cache_reported_tokens = CASE WHEN cached_tokens > 0 THEN input_tokens ELSE 0 END,
            category = CASE
                WHEN operation = 'warm_up' THEN 'warm_up'
                WHEN denied = 1 THEN 'denied'
                WHEN outcome IN ('ok', 'cancelled') THEN outcome
                WHEN operation = 'discover' OR rpc_method = 'server/discover'
                    OR (operation = 'mcp' AND status = 405) THEN 'probe'
                ELSE 'failed'
            END
        """,
        "CREATE INDEX calls_by_category ON calls (category, id)",
        "CREATE INDEX calls_by_seconds ON calls (seconds)",
        "ALTER TABLE results ADD COLUMN pin TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE receipts ADD COLUMN stock_size INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE receipts ADD COLUMN booked INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE receipts ADD COLUMN pin TEXT NOT NULL DEFAULT ''",
        "CREATE TABLE deliveries (key BLOB PRIMARY KEY, content BLOB NOT NULL, created REAL NOT NULL)",
        "CREATE INDEX deliveries_by_age ON deliveries (created)",
        "ALTER TABLE calls ADD COLUMN wait_seconds REAL NOT NULL DEFAULT 0",
        "ALTER TABLE calls ADD COLUMN fallback_from TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE calls ADD COLUMN masks INTEGER NOT NULL DEFAULT 0",
        """CREATE TABLE tickets (
            id TEXT PRIMARY KEY,
            caller TEXT NOT NULL,
            arrived REAL NOT NULL,
            round INTEGER NOT NULL,
            served INTEGER NOT NULL,
            process TEXT NOT NULL,
            lease REAL NOT NULL,
            server TEXT NOT NULL
        )""",
        """CREATE TABLE dispatches (
            task TEXT NOT NULL,
            agent TEXT NOT NULL,
            trace_id TEXT NOT NULL,
            span_id TEXT NOT NULL,
            created REAL NOT NULL,
            PRIMARY KEY (task, agent)
        )""",
    ),
)
