"""From a YAML document to checked entries: variables filled in, types and names right."""

import re
from collections.abc import Callable, Iterable, Iterator
from types import NoneType
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from interceptors.policy.upstreams import Kind
from interceptors.wire.exact_json import as_object
from proxy.config.document import PolicyDocument
from proxy.config.findings import Finding, Key, PolicyError, shown, suggestion
from proxy.config.schema import PolicyFile, PolicySection

Variables = Callable[[str], str | None]
Faults = Iterable[tuple[Key, str]]

_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)\}|\$\{")
_BARE_VARIABLE = re.compile(r"\$[A-Z][A-Z0-9_]*|%[A-Z][A-Z0-9_]*%")
_EXPECTED = {
    "list_type": "expected a list, such as [one, two]",
    "dict_type": "expected keys with values here",
    "model_type": "expected keys with values here",
    "string_type": "expected one value here",
    "int_type": "expected a whole number",
    "int_parsing": "expected a whole number, with no separators or unit",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "literal_error": "this release reads version 1",
    "missing": "this key is required; add it",
}


def validate(document: PolicyDocument, variables: Variables, extra_upstream: str | None) -> PolicyFile:
    """Raises PolicyError with all that is wrong."""
    if empty := [_without_value(document, key) for key in _empty_keys(document.value, ())]:
        raise PolicyError(empty)
    return _checked(document, document.value, variables, lambda entries: _faults(entries, extra_upstream))


def validate_sections(document: PolicyDocument, variables: Variables, *names: str) -> PolicyFile:
    """Checks those alone, so that no caller's or upstream's key need be set. Raises PolicyError."""
    sections = {name: as_object(document.value).get(name) or {} for name in names}
    return _checked(document, {"version": "1", **sections}, variables, lambda _: ())


def _checked(
    document: PolicyDocument, value: Any, variables: Variables, faults_in: Callable[[PolicyFile], Faults]
) -> PolicyFile:
    findings: list[Finding] = []
    filled = _fill(value, (), variables, lambda *found: findings.append(document.finding(*found)))
    try:
        entries = PolicyFile.model_validate(filled)
    except ValidationError as error:
        reported = {finding.key for finding in findings}
        findings += [_explain(document, each) for each in error.errors() if each["loc"] not in reported]
        raise PolicyError(findings) from None
    findings += [document.finding(*fault) for fault in faults_in(entries)]
    if findings:
        raise PolicyError(findings)
    return entries


def _empty_keys(value: Any, key: Key) -> Iterator[Key]:
    """These are errors: if an empty `models:` or `callers:` counted as absent, it would allow everything."""
    if value is None:
        yield key
    elif isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _empty_keys(member, (*key, name))


def _without_value(document: PolicyDocument, key: Key) -> Finding:
    """`{api_key:abc}` is one key with no value, so this key may hold a secret."""
    has_colon = key and ":" in str(key[-1])
    mend = "put a space after the colon" if has_colon else "give it one, or remove it"
    return _unnamed(document, key, f"it has no value; {mend}")


def _unnamed(document: PolicyDocument, key: Key, message: str) -> Finding:
    last = [shown(part.partition(":")[0]) if isinstance(part, str) else part for part in key[-1:]]
    return Finding(document.file, document.line(key) or 1, (*key[:-1], *last), message)


def _fill(value: Any, key: Key, variables: Variables, report: Callable[[Key, str], None]) -> Any:
    def replacement(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if not match[1]:
            report(key, "write a variable as ${NAME}, or $${ for those two characters")
        elif text := variables(match[1]):
            return text
        else:
            name = match[1] if match[1].isupper() else shown(match[1])
            report(key, f"the variable {name} is {'not set' if text is None else 'empty'}; export it")
        return f"unset-{key}".replace(" ", "")

    if isinstance(value, dict):
        return {name: _fill(member, (*key, name), variables, report) for name, member in value.items()}
    if isinstance(value, list):
        return [_fill(item, (*key, n), variables, report) for n, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    if _BARE_VARIABLE.fullmatch(value):
        report(key, "write a variable as ${NAME}, with braces")
    return _VARIABLE.sub(replacement, value)


def _explain(document: PolicyDocument, error: ErrorDetails) -> Finding:
    key, kind = tuple(part for part in error["loc"] if part != "[key]"), error["type"]
    pydantics = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    message = _EXPECTED.get(kind, pydantics)
    if kind == "extra_forbidden":
        message = f"unknown key; {suggestion(str(key[-1]), _section_at(key[:-1]).model_fields)}"
    if kind == "extra_forbidden" or "[key]" in error["loc"]:
        return _unnamed(document, key, message)
    return document.finding(key, message)


def _section_at(key: Key) -> type[PolicySection]:
    kind: Any = PolicyFile
    for part in key:
        kind = get_args(kind)[-1] if get_args(kind) else kind.model_fields[part].annotation
        kind = get_args(kind)[0] if NoneType in get_args(kind) else kind
    return kind  # type: ignore[no-any-return]


def _faults(entries: PolicyFile, extra_upstream: str | None) -> Faults:
    upstreams = [*entries.upstreams, *filter(None, [extra_upstream])]
    if extra_upstream in entries.upstreams:
        yield ("upstreams", extra_upstream), "--upstream takes this name; rename it, or leave the flag out"
    if not upstreams:
        yield ("upstreams",), "there is no upstream; add one"
    if "callers" in entries.model_fields_set and not entries.callers:
        yield ("callers",), "it is empty; add a caller, or remove the key to trust the local user"

    named: list[tuple[Key, str | None]] = [(("default_upstream",), entries.default_upstream)]
    named += [(("models", name, "upstream"), alias.upstream) for name, alias in entries.models.items()]
    named += [(("upstreams", name, "fallback"), each.fallback) for name, each in entries.upstreams.items()]
    for name, caller in entries.callers.items():
        named += [(("callers", name, "routes", to), to) for to in caller.routes]
    for key, target in named:
        if target is not None and target not in upstreams:
            said = shown(target, upstreams)
            place = (*key[:-1], said) if key[-1] == target else key
            yield place, f"there is no upstream {said}; {suggestion(target, upstreams)}"
    yield from _address_faults(entries)
    yield from _ladder_faults(entries)
    yield from _ageing_faults(entries)
    yield from _sharing_faults(entries)

    owners: dict[str, str] = {}
    for name, caller in entries.callers.items():
        if owners.setdefault(caller.key, name) != name:
            yield ("callers", name, "key"), f"{owners[caller.key]} has the same key; give each caller its own"


def _address_faults(entries: PolicyFile) -> Faults:
    for name, upstream in entries.upstreams.items():
        key, given = ("upstreams", name), upstream.model_fields_set
        if upstream.command is None:
            if upstream.url is None:
                yield (
                    (*key, "url"),
                    "this key is required; add it" + ", or a command" * (upstream.kind is Kind.MCP),
                )
            for field in sorted(given & {"env", "max_sessions", "idle_timeout"}):
                yield (*key, field), "only an upstream with a command has this; remove it"
        elif upstream.kind is not Kind.MCP:
            yield (*key, "command"), "only an MCP server can be a command; give its url"
        elif not (upstream.command and upstream.command[0]):
            yield (*key, "command"), "name the program first, as in [npx, SERVER, ARGUMENT]"
        elif "url" in given:
            yield (*key, "url"), "it has a command too; remove one of the two"
        elif "api_key" in given:
            yield (*key, "api_key"), "a command gets no header; pass its key under env"


def _ageing_faults(entries: PolicyFile) -> Faults:
    if (ageing := entries.ageing).down_to >= ageing.at:
        blamed = "down_to" if "down_to" in ageing.model_fields_set else "at"
        yield ("ageing", blamed), f"down_to ({ageing.down_to:g}) must be less than at ({ageing.at:g})"
    for name, upstream in entries.upstreams.items():
        for field in (
            ("context", "warm", "slots", "queue", "fallback") if upstream.kind is not Kind.MODEL else ()
        ):
            if field in upstream.model_fields_set:
                yield ("upstreams", name, field), "only a model upstream has this; remove it"


def _sharing_faults(entries: PolicyFile) -> Faults:
    upstreams = entries.upstreams
    for name, upstream in upstreams.items():
        key, step, seen = ("upstreams", name), upstream.fallback, {name}
        if "queue" in upstream.model_fields_set and not upstream.slots:
            yield (*key, "queue"), "no call waits without slots; add that, or remove this"
        if step in upstreams and upstreams[step].kind is not upstream.kind:
            yield (*key, "fallback"), "that is another kind of upstream; name a model"
        while step in upstreams and step not in seen:
            seen.add(step)
            step = upstreams[step].fallback
        if step == name:
            yield (*key, "fallback"), "these fallbacks lead back to this upstream; remove one"


def _ladder_faults(entries: PolicyFile) -> Faults:
    aliases = entries.models
    for name, alias in aliases.items():
        key, step, seen = ("models", name, "promote_to"), alias.promote_to, {name}
        for field, other in (("promote_to", step), ("reasoning", alias.reasoning)):
            if other is not None and other not in aliases:
                hint = suggestion(other, aliases)
                yield ("models", name, field), f"there is no alias {shown(other, aliases)}; {hint}"
        while step in aliases and step not in seen:
            seen.add(step)
            step = aliases[step].promote_to
        if step == name:
            yield key, "these promotions lead back to this alias; remove one"
