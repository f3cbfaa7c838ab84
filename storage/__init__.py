"""What Toolweir keeps: artifacts in seekable zstd files, and the ledger.

Every call here blocks and is safe from any thread. The shell keeps them off its event loop.
"""
