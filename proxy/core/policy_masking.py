"""What must not leave this machine: the policy's keys, and for an agent or a reviewer, any other secret."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from interceptors.policy.authorise import Grant
from interceptors.policy.model import Policy, Route
from interceptors.policy.upstreams import Kind
from interceptors.wire import exact_json
from proxy.core.masking import SECRET_NAME, Masker
from proxy.core.secret_columns import without_secret_columns

_MASK = "[masked]"
_SHORTEST_KEY = 8
# The `:` or `=` after a name, with the quotes, spaces and Markdown's marks around it.
_SIGN = r"\\*[\"'`*]{0,2}[ \t]{0,40}[:=](?:\*\*)?[ \t]{0,40}\\*[\"'`]?"
_NAMED_VALUE = rf"(?i)((?:{SECRET_NAME}){_SIGN})[^\s\"'\\,;&]{{6,}}"
_JSON_STRING = re.compile(rb'(?P<model>"model"\s*:\s*)?(?P<string>"(?:[^"\\]++|\\.)*+")')
_JSON_START = re.compile(rb"\s*[\[{]")


class _LeavingMasker(Masker):
    """It also masks a value for its name, whether that stands beside it or heads its column."""

    def __init__(self, keys: Iterable[str]) -> None:
        super().__init__(_MASK, _spellings(keys), [_NAMED_VALUE])

    def text(self, text: str) -> str:
        return without_secret_columns(super().text(text), _MASK)


class PolicyMasker(_LeavingMasker):
    """It masks all that could be a secret, such as any value in a stdio server's environment."""

    def __init__(self, policy: Policy) -> None:
        added = (each for upstream in policy.upstreams.values() for each in Grant(upstream, Route()).secrets)
        super().__init__({*policy.keys, *added})

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.value(member) for name, member in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def may_need_masks(policy: Policy, grant: Grant, body: bytes) -> bool:
    """This is quick. However a key is escaped, its longest run of letters and digits stays as it is."""
    if not (grant.upstream.remote and body):
        return False
    keys = (key for key in policy.keys if len(key) >= _SHORTEST_KEY)
    runs = (max(re.split(r"[^A-Za-z0-9_-]", key), key=len).encode() for key in keys)
    return _goes_by_look(grant) or any(run in body for run in runs)


def masked_body(policy: Policy, grant: Grant, body: bytes) -> tuple[bytes, int]:
    """With the number of masks. The same body always gives the same result, so a prefix holds."""
    masker = _LeavingMasker(policy.keys)
    mask = masker.text if _goes_by_look(grant) else masker.without_known
    if _JSON_START.match(body):

        def masked_match(found: re.Match[bytes]) -> bytes:
            """A model's name may look like a token, and an agent that lacks it runs its default unasked."""
            lead = found["model"] or b""
            return lead + _masked_string(masker.without_known if lead else mask, found["string"])

        masked = _JSON_STRING.sub(masked_match, body)
    else:
        masked = mask(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return masked, max(masked.count(_MASK.encode()) - body.count(_MASK.encode()), int(masked != body))


def _goes_by_look(grant: Grant) -> bool:
    """A model may be editing the code that only looks like a secret, so it must see that as it is."""
    return grant.upstream.kind is Kind.AGENT and grant.route.mask_secrets


def _masked_string(mask: Callable[[str], str], string: bytes) -> bytes:
    """Each is masked apart and unescaped, or a mask could take a quote and break the document."""
    try:
        text = exact_json.peek(string)
    except ValueError:
        return mask(string.decode(errors="replace")).encode()
    return string if (masked := mask(text)) == text else exact_json.dump(masked)


def _spellings(keys: Iterable[str]) -> Iterator[str]:
    """A text may hold a key within JSON of its own, as a tool's result does, or within a URL."""
    for key in keys:
        if len(key) >= _SHORTEST_KEY:
            yield from (key, json.dumps(key)[1:-1], quote(key, safe="", errors="replace"))
