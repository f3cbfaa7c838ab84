"""The hash under which decisions are pinned. Stored pins depend on it, so it never changes."""

import hashlib

from storage.text import to_bytes


def key(*parts: str | bytes) -> bytes:
    encoded = [part if isinstance(part, bytes) else to_bytes(part) for part in parts]
    return hashlib.sha256(b"".join([len(data).to_bytes(8) + data for data in encoded])).digest()
