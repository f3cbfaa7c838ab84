"""Reads a server's refusal of a prompt that is too large. Each server words it in its own way."""

import re

_FILLER = r"(?:length|size|tokens?|count|of|is|was|are|\(?[\d,]+(?: tokens)?\)?)"
_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window|limit|overflow)|\bn_ctx\b|max_model_len"
    rf"|\b(?:prompt|inputs?|conversation|messages)(?: {_FILLER}){{0,6}}"
    r" (?:too (?:long|large)|exceed|longer than)"
    r"|maximum (?:model|prompt|input|sequence) length|too many (?:input |prompt )?tokens"
    r"|exceed(?:s|ed)? (?:the )?(?:model'?s? )?token limit|token limit exceeded|reduce the length of the"
    r"|range of input length|`inputs` (?:tokens \+|must have less than)",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:n_ctx|max_model_len|max_total_tokens"
    r"|(?:context|allowed|prompt|model) (?:length|size|window)(?: is| of)?"
    r"|tokens allowed|token limit)[\s\"=:(]{1,3}(\d[\d,]{2,10})(?<!,)|> (\d{3,8}) maximum",
    re.IGNORECASE,
)
# Where pydantic begins to quote the request, which may speak of anything.
_QUOTED_REQUEST = re.compile(r"""["']input\\?["']: ?[\[{]|\binput_value=""")


def is_overflow(error: str) -> bool:
    return bool(_OVERFLOW.search(_own_words(error)))


def stated_window(error: str) -> int | None:
    """Some messages give the prompt's length in the same words, and that is the larger."""
    stated = _WINDOW.findall(_own_words(error))
    return min((int(("".join(found)).replace(",", "")) for found in stated), default=None)


def blames_output_cap(error: str, max_tokens: int | None) -> bool:
    """vLLM and OpenAI refuse a call whose prompt fits, if the longest reply that it allows would not."""
    cap = rf"\b{max_tokens}\b"
    said = (
        rf"{cap} (?:\w+ )?(?:in|for) the (?:completion|output)|{cap} output tokens|too large: {cap}|\+ {cap}"
        rf"|max_(?:\w+_)?tokens\W{{1,4}}(?:is |of )?{cap}|{cap} `max_new_tokens`"
    )
    return max_tokens is not None and bool(re.search(said, error))


def _own_words(error: str) -> str:
    return _QUOTED_REQUEST.split(error, maxsplit=1)[0]
