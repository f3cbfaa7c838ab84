"""Reading artifacts back: the two tools, and their answers."""
