"""The database behind every table: its schema, its queries, and writes that outlast a failure."""
