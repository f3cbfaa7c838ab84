"""All that a review could send, laid out for a person to read."""

import json
from collections.abc import Iterator

from proxy.cli.review.references import References
from proxy.cli.review.reviewer import MAX_READS, Reviewer


def sections(reviewer: Reviewer) -> Iterator[str]:
    """The request is taken from its very bytes, so that none of it can be missed out."""
    body = json.loads(reviewer.first_request())
    messages = body.pop("messages")
    yield _section(
        f"The request to {reviewer.upstream.label}", json.dumps(body, indent=2, ensure_ascii=False)
    )
    for message in messages:
        yield _section(f"Its {message['role']} message", message["content"])
    references = References(reviewer.store, reviewer.masker)
    for name in reviewer.brief.references if reviewer.follows else ():
        yield _section(f"Sent only in parts, in up to {MAX_READS} reads: {name}", references.whole(name))


def _section(title: str, text: str) -> str:
    return f"======== {title} ========\n\n{text}\n".replace("\r\n", "\n")
