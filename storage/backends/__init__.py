"""Where a ledger and files can live. Those for servers need an extra, and are imported only when named."""
