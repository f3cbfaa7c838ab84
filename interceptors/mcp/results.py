"""Digests in place of a relayed result's oversized text. This uses storage, so it blocks."""

import contextlib
import time
from dataclasses import dataclass, replace

from interceptors import exact_json
from interceptors.dialects.base import ToolCall
from interceptors.keys import key
from interceptors.mcp.structured import Shrinker
from interceptors.outputs.envelope import digest_in, open_envelope
from interceptors.outputs.pinning import new_result, pin_of
from interceptors.outputs.settings import MIN_BUDGET, OutputSettings
from interceptors.outputs.shortening import Output, Verdict, judge
from interceptors.retrieval.definitions import READ, ToolNames
from interceptors.tally import Decision, Interval, Tally
from storage.store import Store
from storage.text import to_bytes, to_text

_SMALL_BLOCK, _MAX_SMALL_BLOCKS = 600, 2000
# Of the budget, where the text is in `structuredContent` too. Hermes shows the model both.
_STRUCTURED_SHARE = 0.25


@dataclass(slots=True)
class _Block:
    """A piece of a result's content. A resource has its text either as its own, or one level down."""

    fields: dict[str, bytes]
    text: str | None
    uri: str

    @classmethod
    def read(cls, raw: bytes) -> "_Block":
        fields = exact_json.members(raw)
        holder = exact_json.members(fields["resource"]) if "resource" in fields else fields
        text = exact_json.load(holder["text"]) if holder.get("text", b"").startswith(b'"') else None
        return cls(fields, text, exact_json.as_text(exact_json.peek(holder.get("uri", b"null"))))

    def saying(self, text: str) -> bytes:
        said = {"text": exact_json.dump(text)}
        if "resource" in self.fields:
            said = {"resource": exact_json.join_members(exact_json.members(self.fields["resource"]) | said)}
        return exact_json.join_members(self.fields | said)


class ResultShortener:
    def __init__(
        self, call: ToolCall, caller: str, settings: OutputSettings, store: Store, tally: Tally
    ) -> None:
        self._call = call
        self._caller = caller
        self._settings = replace(settings.for_tool(call.name), tools=())
        self._store = store
        self._tally = tally

    def shorten(self, result: dict[str, bytes]) -> dict[str, bytes]:
        """Raises ValueError if it is not shaped as a result."""
        name = "contents" if "contents" in result else "content"
        raws = exact_json.items(result.get(name, b"[]"))
        bulk = self._bulk([_Block.read(raw) for raw in raws])
        text = _joined(list(bulk.values()))
        structured = result.get("structuredContent", b"")
        oversized = _exceeds(structured, self._settings.threshold)
        aside = max(int(self._settings.budget * _STRUCTURED_SHARE), MIN_BUDGET)
        budget = max(self._settings.budget - aside * oversized, MIN_BUDGET)

        main = self._judge(text, budget) if bulk else None
        if main and main.shown:
            raws = _with_digest(raws, bulk, main.shown)
            result = result | {name: exact_json.join_items(raws)}
        if not oversized:
            return result
        repeats = bool(bulk) and _repeats(structured, text)
        if repeats and not (main and main.shown):
            return result
        alone = not (main and main.shown)
        brief = self._judge(
            text if repeats else to_text(structured), budget if alone else aside, counts=not repeats
        )
        # Beside a digest of the text, the value's small fields may leave no room for a second one.
        cramped = brief.decision is Decision.LITTLE_SAVED and not alone
        if not (brief.artifact_id and (brief.shown or cramped)):
            return result
        pointer = f"[toolweir] This value was shortened. All of it is in {brief.artifact_id}: call {READ}."
        note = digest_in(brief.shown) if brief.shown else pointer
        shrinker = Shrinker(note.partition("\n")[0] if alone else note, brief.artifact_id)
        result = result | {"structuredContent": shrinker.shrink(structured)}
        if alone or not (repeats or shrinker.placed_note):
            result[name] = exact_json.join_items([*raws, exact_json.dump({"type": "text", "text": note})])
        return result

    def _bulk(self, blocks: list[_Block]) -> dict[int, _Block]:
        """The blocks that make the result oversized. A few short ones stay as they are."""
        texts = {number: block for number, block in enumerate(blocks) if block.text}
        sizes = {number: len(block.text or "") for number, block in texts.items()}
        if sum(sizes.values()) <= self._settings.threshold:
            return {}
        small = {number for number, size in sizes.items() if size <= _SMALL_BLOCK}
        if sum(sizes[number] for number in small) > _MAX_SMALL_BLOCKS:
            return texts
        return {number: block for number, block in texts.items() if number not in small}

    def _judge(self, text: str, budget: int, *, counts: bool = True) -> Verdict:
        started, store = time.time(), self._store
        settings = replace(self._settings, threshold=0, budget=budget)
        verdict = judge(
            Output(text, self._call),
            settings,
            ToolNames(),
            lambda new: store.artifacts.put(self._caller, new).id,
        )
        if counts and verdict.shown:  # what goes whole is counted when it reaches a model
            judged = Interval(started, time.time())
            self._tally.results.append(new_result(self._call.name, "", len(to_bytes(text)), verdict, judged))
            store.pins.replace(
                [pin_of(key("relayed", self._caller, verdict.shown), verdict)]
            )  # for the console
        return verdict


def _exceeds(value: bytes, characters: int) -> bool:
    """Some servers escape all that is not ASCII, which the model never sees."""
    if len(value) > characters and b"\\u" in value:
        value = exact_json.dump(exact_json.peek(value))
    return len(to_text(value)) > characters


def _joined(blocks: list[_Block]) -> str:
    if len(blocks) == 1:
        return blocks[0].text or ""
    text = "\n".join(f"==> {each.uri} <==\n{each.text}" if each.uri else each.text or "" for each in blocks)
    # Text after JSON would pass for a note on it, which is neither shortened nor searched.
    if len(open_envelope(text).after) > _SMALL_BLOCK:
        return f"==> {len(blocks)} blocks <==\n{text}"
    return text


def _with_digest(raws: list[bytes], bulk: dict[int, _Block], digest: str) -> list[bytes]:
    first, *rest = bulk
    edited: dict[int, bytes | None] = {first: bulk[first].saying(digest)}
    for number in rest:
        edited[number] = (
            bulk[number].saying("[toolweir] Shortened with the text above.") if bulk[number].uri else None
        )
    return [kept for number, raw in enumerate(raws) if (kept := edited.get(number, raw))]


def _repeats(structured: bytes, text: str) -> bool:
    """SDKs send a value twice: as its JSON in the text, or a string as {"result": the text}."""
    with contextlib.suppress(ValueError):
        value = exact_json.load(structured)
        return bool(value in (text, {"result": text}) or value == exact_json.load(to_bytes(text)))
    return False
