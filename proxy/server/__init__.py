"""The running process: wiring, listening, upkeep, signals and workers."""
