"""Artifacts, search hits and calls as JSON, the same over HTTP and on the command line."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from storage.artifacts.catalogue import Artifact
from storage.artifacts.search import Hit


def describe_artifact(artifact: Artifact) -> dict[str, Any]:
    return artifact._asdict() | {
        "created": timestamp(artifact.created),
        "last_used": timestamp(artifact.last_used),
    }


def with_timestamps(facts: dict[str, Any]) -> dict[str, Any]:
    return facts | {
        name: timestamp(facts[name])
        for name in ("started", "last_call", "created", "reviewed")
        if name in facts
    }


def describe_hit(hit: Hit) -> dict[str, Any]:
    return asdict(hit.match) | {"before": [*map(asdict, hit.before)], "after": [*map(asdict, hit.after)]}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
