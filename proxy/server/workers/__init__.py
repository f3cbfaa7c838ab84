"""Several processes behind one port: their supervisor, and what they tell each other."""

import signal

STOP_NOW = signal.SIGUSR2
"""A terminal or systemd signals the workers too, so a second SIGTERM can't mean that."""
