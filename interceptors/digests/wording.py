"""The sentences that every form of digest shares."""

from collections.abc import Sequence

from interceptors.digests.source import Frame, Source
from interceptors.wire import exact_json


def heading(how: str, source: Source, frame: Frame) -> str:
    """`how` must be short, since a digest is recognised by the id near its start."""
    opening = f"[toolweir] The proxy shortened this output {how}."
    if source.may_lack_ends:
        return (
            f"{opening} What arrived is stored as {frame.artifact_id}. The client's copy can lack the start "
            "or the end of the output. If it seems to, run the command again into a file."
        )
    if not source.cut_notice:
        return f"{opening} The original is intact as {frame.artifact_id}."
    return (
        f"{opening} What arrived is stored as {frame.artifact_id}. "
        f"It says that it had been cut before that (“{source.cut_notice}”), and the cut part is not stored."
    )


def footing(frame: Frame, start: int, end: int, fields: Sequence[str] = ()) -> str:
    tools, artifact = frame.retrieval, f'id="{frame.artifact_id}"'
    chosen = f"start_line={start}, end_line={end}"
    chosen += f", fields={exact_json.dump_text(list(fields))}" if fields else ""
    return (
        f"[toolweir] If you need more, call {tools.read}({artifact}, {chosen}) "
        f'or {tools.search}({artifact}, pattern="...").'
    )


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def span(first: int, last: int, noun: str) -> str:
    return f"{noun} {first}" if first == last else f"{noun}s {first}-{last}"
