"""One call, from its arrival to its record. `pipeline.py` has the phases in order."""
