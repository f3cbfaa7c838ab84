"""The hash under which decisions are pinned. Stored pins depend on it, so it never changes."""

import hashlib

from storage.text import to_bytes


def key(*parts: str | bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = to_bytes(part) if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.digest()
