"""Several processes behind one port: their supervisor, and what they tell each other."""

import signal

STOP_NOW = signal.SIGUSR2
"""Tells a worker to cut its open calls. A second SIGTERM can't mean that: systemd sends workers one too."""
