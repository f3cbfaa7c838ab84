"""Toolweir's decisions: wire dialects, digests and retrieval.

Plain objects go in and come out, and nothing here touches the network. `turn.Turn` is the way in.
"""
