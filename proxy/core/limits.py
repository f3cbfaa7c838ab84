"""Limits on the size, the time and the number of calls."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    # A context of a million tokens is about 4 MiB of text; the rest is room for images.
    max_body: int = 64 * 2**20
    # Five hundred calls at once, each with a megabyte of history.
    max_buffered: int = 512 * 2**20
    room_seconds: float = 120
    # The SDKs close an idle connection long before this.
    head_seconds: float = 60
    # The largest body, at under 2 Mbit/s.
    upload_seconds: float = 300
    download_seconds: float = 300
    connect_seconds: float = 10
    # A local server is silent during prefill: 200,000 tokens at 80 a second take 42 minutes.
    idle_seconds: float = 3600
    # The official SDKs give up on a silent call after this long anyway.
    drain_seconds: float = 600
    keepalive_seconds: float = 5
    max_calls: int = 2048
