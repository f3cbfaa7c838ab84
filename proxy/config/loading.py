"""Makes the policy that calls use from a file and the command line's options."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from interceptors.policy.ageing import AgeingSettings
from interceptors.policy.model import Alias, Caller, Policy, Route, RouteLimits, hash_key
from interceptors.policy.outputs import OutputSettings, ToolSettings
from interceptors.policy.patterns import Patterns
from interceptors.policy.upstreams import Kind, Lane, Program, Upstream
from interceptors.wire import exact_json
from proxy.config import advice, schema
from proxy.config.document import PolicyDocument, read_bytes
from proxy.config.findings import Finding
from proxy.config.settings import PolicyOptions
from proxy.config.validation import Variables, validate, validate_sections
from proxy.core.masking import SECRET_NAME
from storage.artifacts.retention import Retention
from storage.backends.location import Servers

Defaults = TypeVar("Defaults", OutputSettings, AgeingSettings, Retention)


@dataclass(frozen=True, slots=True)
class Loaded:
    policy: Policy
    warnings: Sequence[Finding]
    document: PolicyDocument


def load(file: str, data: bytes, options: PolicyOptions, variables: Variables = os.environ.get) -> Loaded:
    """Raises PolicyError."""
    document, extra = PolicyDocument(file, data), options.upstream
    entries = validate(document, variables, extra.name if extra else None)
    upstreams = {name: _upstream(name, entry) for name, entry in entries.upstreams.items()}
    (outputs, ageing), storage = _forms(entries, options), entries.storage
    retention = {"seconds": storage.retention, "max_bytes": storage.max_bytes}
    policy = Policy(
        _sharing_slots(upstreams | ({extra.name: extra} if extra else {})),
        entries.default_upstream or (extra.name if extra else _main_model(upstreams)),
        aliases={name: _alias(name, entry) for name, entry in entries.models.items()},
        callers={name: _caller(name, entry, entries.lazy_tools) for name, entry in entries.callers.items()},
        hosts=Patterns(host.lower() for host in entries.hosts),
        origins=frozenset(entries.origins),
        outputs=outputs,
        ageing=ageing,
        retention=_under(options.retention, options.given, **retention),
        servers=options.servers.over(Servers(storage.ledger, storage.artifacts)),
        record_tasks=storage.record_tasks,
        lazy_keep=_lazy_keep(entries.lazy_tools),
        other_hosts=entries.capture.other_hosts,
        keys=frozenset(filter(None, _keys(entries))),
    )
    return Loaded(policy, advice.warnings(document, entries, policy), document)


def load_servers(file: Path) -> Servers:
    """Raises PolicyError."""
    storage = _sections(file, "storage").storage
    return Servers(storage.ledger, storage.artifacts)


def load_forms(file: Path, options: PolicyOptions) -> tuple[OutputSettings, AgeingSettings]:
    """What decides the form of a result. Raises PolicyError."""
    return _forms(_sections(file, "outputs", "ageing"), options)


def _sections(file: Path, *names: str) -> schema.PolicyFile:
    return validate_sections(PolicyDocument(str(file), read_bytes(file)), os.environ.get, *names)


def _forms(entries: schema.PolicyFile, options: PolicyOptions) -> tuple[OutputSettings, AgeingSettings]:
    tools = [ToolSettings(Patterns([name]), **dict(entry)) for name, entry in entries.outputs.tools.items()]
    return (
        _under(options.outputs, options.given, **dict(entries.outputs) | {"tools": tools}),
        _under(options.ageing, options.given, **dict(entries.ageing)),
    )


def _under(options: Defaults, given: frozenset[str], **from_file: object) -> Defaults:
    """An option that the user gave beats the file, which beats the default."""
    values = {name: value for name, value in from_file.items() if value is not None and name not in given}
    return replace(options, **values)  # type: ignore[arg-type]


def _upstream(name: str, entry: schema.UpstreamEntry) -> Upstream:
    if entry.command:
        command = os.path.expanduser(entry.command[0]), *entry.command[1:]  # noqa: PTH111 (Path drops a leading ./)
        program = Program(command, tuple(entry.env.items()), entry.max_sessions, entry.idle_timeout)
        upstream = Upstream.running(name, program)
    else:
        upstream = Upstream.parse(name, entry.url or "", entry.kind)
    remote = upstream.remote if entry.remote is None else entry.remote
    alike = entry.model_dump(include={"lane", "api_key", "context", "warm", "slots", "queue", "fallback"})
    return replace(upstream, remote=remote, stall_seconds=entry.stall_timeout, **alike)


def _main_model(upstreams: dict[str, Upstream]) -> str | None:
    """Adding a fallback or a reviewer must not leave /v1 without an upstream."""
    models = [each for each in upstreams.values() if each.kind is Kind.MODEL]
    fallbacks = {each.fallback for each in models}
    if len(models) > 1:
        models = [each for each in models if each.lane is Lane.RUNTIME and each.name not in fallbacks]
    return models[0].name if len(models) == 1 else None


def _sharing_slots(upstreams: dict[str, Upstream]) -> dict[str, Upstream]:
    """Slots belong to the server, so every name for it gets the fewest that any of them gives."""
    limited = sorted(
        (each for each in upstreams.values() if each.slots), key=attrgetter("slots"), reverse=True
    )
    fewest = {each.address: each for each in limited}
    return {
        name: replace(each, slots=same.slots, queue=same.queue)
        if each.kind is Kind.MODEL and (same := fewest.get(each.address))
        else each
        for name, each in upstreams.items()
    }


def _alias(name: str, entry: schema.AliasEntry) -> Alias:
    fields = {key: exact_json.dump(value) for key, value in entry.fields.items()}
    model = entry.model or name
    return Alias(name, entry.upstream, model, entry.context, entry.promote_to, entry.reasoning, fields)


def _caller(name: str, entry: schema.CallerEntry, lazy_tools: schema.LazyToolsEntry) -> Caller:
    routes = {to: _route(route) for to, route in entry.routes.items()}
    alike = entry.model_dump(include={"admin", "allow_self", "max_hops", "metrics"})
    keep = _lazy_keep(entry.lazy_tools or lazy_tools)
    return Caller(
        name, hash_key(entry.key), lanes=frozenset(entry.lanes), routes=routes, lazy_keep=keep, **alike
    )


def _lazy_keep(entry: schema.LazyToolsEntry) -> Patterns | None:
    return Patterns(entry.keep) if entry.enabled else None


def _keys(entries: schema.PolicyFile) -> Iterator[str | None]:
    """A variable or a parameter counts by its name. Others hold words that any prompt may have."""
    for upstream in entries.upstreams.values():
        yield upstream.api_key
        named = [*upstream.env.items(), *parse_qsl(urlsplit(upstream.url or "").query)]
        yield from (value for name, value in named if re.search(SECRET_NAME, name, re.IGNORECASE))
    for caller in entries.callers.values():
        yield from (caller.key, *(route.api_key for route in caller.routes.values()))


def _route(entry: schema.RouteEntry) -> Route:
    lists = ("models", "tools", "deny_tools", "methods", "websockets")
    fields: dict[str, Any] = dict(entry)
    fields |= {name: Patterns(fields[name]) for name in lists if fields[name] is not None}
    fields |= {"capabilities": frozenset(entry.capabilities), "limits": RouteLimits(**dict(entry.limits))}
    return Route(**fields)
