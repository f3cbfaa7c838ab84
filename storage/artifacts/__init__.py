"""Artifacts: tool results kept verbatim in seekable zstd files, and who may read each."""
