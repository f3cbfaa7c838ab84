"""Digests in place of a relayed result's oversized text. This uses storage, so it blocks."""

import contextlib
from dataclasses import dataclass, replace

from interceptors.dialects.base import ToolCall
from interceptors.formats.envelope import digest_in
from interceptors.mcp.structured import shrunk
from interceptors.outputs import parts
from interceptors.outputs.shortener import Shortener
from interceptors.outputs.tally import Decision, Tally
from interceptors.outputs.verdicts import Output, Verdict
from interceptors.policy.outputs import MIN_BUDGET, OutputSettings
from interceptors.wire import exact_json
from interceptors.wire.tool_names import READ, ToolNames
from storage.text import to_bytes, to_text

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
        uri, kind = (
            exact_json.as_text(exact_json.peek(holder.get(name, b"null"))) for name in ("uri", "mimeType")
        )
        audience = exact_json.load_object(fields.get("annotations", b"{}")).get("audience")
        # An app's page, or a text for the user alone, is rendered by the host. No model reads it.
        is_for_the_host = uri.startswith("ui://") or "mcp-app" in kind or audience == ["user"]
        return cls(fields, None if is_for_the_host else text, uri)

    def saying(self, text: str) -> bytes:
        said = {"text": exact_json.dump(text)}
        if "resource" in self.fields:
            said = {"resource": exact_json.join_members(exact_json.members(self.fields["resource"]) | said)}
        return exact_json.join_members(self.fields | said)


class RelayedResult:
    def __init__(self, call: ToolCall, shortener: Shortener, tally: Tally) -> None:
        self._call = call
        self._shortener = shortener
        self._settings = replace(shortener.settings.for_tool(call.name), tools=())
        self._tally = tally

    def shorten(self, result: dict[str, bytes]) -> dict[str, bytes]:
        """Raises ValueError if it is not shaped as a result."""
        name = "contents" if "contents" in result else "content"
        raws = exact_json.items(result.get(name, b"[]"))
        blocks = [_Block.read(raw) for raw in raws]
        bulk = self._bulk(blocks)
        text = _joined(list(bulk.values()))
        structured = result.get("structuredContent", b"")
        oversized = _exceeds(structured, self._settings.threshold)
        aside = max(int(self._settings.budget * _STRUCTURED_SHARE), MIN_BUDGET)
        budget = max(self._settings.budget - aside * oversized, MIN_BUDGET)
        data_budget = max(self._settings.room_for_data - aside * oversized, MIN_BUDGET)
        flood = sum(len(block.text or "") for block in blocks) > self._settings.threshold
        settings = replace(self._settings, budget=budget, data_budget=data_budget)

        main = self._judge(text, replace(settings, threshold=0) if flood else settings) if bulk else None
        shown = main and main.shown
        if shown:
            result = result | {name: exact_json.join_items(_with_digest(raws, bulk, shown))}
        repeats = oversized and bool(bulk) and _repeats(structured, text)
        if not oversized or (repeats and not shown):
            return result
        if shown:  # Some clients read only the structure, so data gets all the room that the text left.
            left = max(self._settings.room_for_data - len(shown), aside)
            settings = replace(settings, budget=aside, data_budget=left)
        settings = replace(settings, threshold=0)
        brief = self._judge(text if repeats else to_text(structured), settings, counts=not repeats)
        # Beside a digest of the text, the value's small fields may leave no room for a second one.
        cramped = brief.decision is Decision.LITTLE_SAVED and bool(shown)
        if not (brief.artifact_id and (brief.shown or cramped) and structured.startswith(b"{")):
            return result
        pointer = f"[toolweir] This value was shortened. All of it is in {brief.artifact_id}: call {READ}."
        note = digest_in(brief.shown) if brief.shown else pointer
        value = shrunk(structured, note if shown else pointer, brief.artifact_id)
        result = result | {"structuredContent": value}
        if not shown:
            result[name] = exact_json.join_items([*raws, exact_json.dump({"type": "text", "text": note})])
        return result

    def _bulk(self, blocks: list[_Block]) -> dict[int, _Block]:
        texts = [block.text or "" for block in blocks]
        if sum(map(len, texts)) <= self._settings.largest_untouched:
            return {}
        return {number: blocks[number] for number in parts.bulk_of(texts)}

    def _judge(self, text: str, settings: OutputSettings, *, counts: bool = True) -> Verdict:
        shortener, output = replace(self._shortener, settings=settings), Output(text, self._call)
        if not counts:
            return shortener.shorten(output, ToolNames()).verdict
        shortened = shortener.shorten_for_client(output, books=True)
        if shortened.verdict.shown:  # What goes whole is counted when it reaches a model.
            self._tally.results.append(counted := shortened.counted(self._call.name, "", len(to_bytes(text))))
            self._tally.kept_out_bytes += counted.size - counted.shown_size
        return shortened.verdict


def _exceeds(value: bytes, characters: int) -> bool:
    """Some servers escape all that is not ASCII, which the model never sees."""
    if len(value) > characters and b"\\u" in value:
        value = exact_json.dump(exact_json.peek(value))
    return len(to_text(value)) > characters


def _joined(blocks: list[_Block]) -> str:
    if len(blocks) == 1:
        return blocks[0].text or ""
    texts = [f"==> {each.uri} <==\n{each.text}" if each.uri else each.text or "" for each in blocks]
    return parts.joined(texts)


def _with_digest(raws: list[bytes], bulk: dict[int, _Block], digest: str) -> list[bytes]:
    first, *rest = bulk
    edited: dict[int, bytes | None] = {first: bulk[first].saying(digest)}
    for number in rest:
        edited[number] = bulk[number].saying(parts.SHORTENED_ABOVE) if bulk[number].uri else None
    return [kept for number, raw in enumerate(raws) if (kept := edited.get(number, raw))]


def _repeats(structured: bytes, text: str) -> bool:
    """SDKs send a value twice: as its JSON in the text, or a string as {"result": the text}."""
    with contextlib.suppress(ValueError):
        value = exact_json.load(structured)
        return bool(value in (text, {"result": text}) or value == exact_json.load(to_bytes(text)))
    return False
