"""What one entrance must remember of a result for another. These use storage, so they block."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from interceptors.wire import exact_json
from interceptors.wire.keys import key
from storage.tables.pins import Pin, Pins
from storage.text import to_bytes, to_text


@dataclass(frozen=True, slots=True)
class Receipt:
    """For a result that the plugin had digested. It is counted when that digest reaches a model."""

    artifact_id: str
    size: int
    handler: str | None


def keep_receipt(pins: Pins, caller: str, call_id: str, receipt: Receipt) -> None:
    pin = key("receipt", caller, call_id, receipt.artifact_id)
    pins.replace([Pin(pin, exact_json.dump(asdict(receipt)))])


def receipt_for(pins: Pins, caller: str, call_id: str, artifact_ids: Iterable[str]) -> Receipt | None:
    found = pins.get([key("receipt", caller, call_id, artifact_id) for artifact_id in artifact_ids])
    return next((Receipt(**exact_json.load(value)) for value in found.values()), None)


def mark_untrusted(pins: Pins, caller: str, artifact_ids: Iterable[str], opening: str) -> None:
    """The plugin reads an artifact without the conversation, so it can't see how the digest was wrapped."""
    pins.replace([Pin(key("untrusted", caller, each), to_bytes(opening)) for each in artifact_ids])


def untrusted_opening(pins: Pins, caller: str, artifact_id: str) -> str:
    pin = key("untrusted", caller, artifact_id)
    return to_text(pins.get([pin]).get(pin, b""))
