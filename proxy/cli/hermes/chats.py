"""The chats that Herald began before Toolweir stood in between, and giving them to Hermes's caller.

Herald does not document its state file's layout. So a session is known by the form of id that Hermes gives
it, and its target by the nearest mention of a profile's name.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from interceptors.policy.model import Policy
from interceptors.wire.exact_json import as_object, as_text
from proxy.cli.doctor.probe import ask, bearer
from proxy.cli.hermes.config import Config
from proxy.cli.hermes.home import Home
from proxy.config.settings import UNSET

_CREATED_BY_API = re.compile(r"api_\d+_[0-9a-f]{8,}")
# A chat gets such an id once it is compacted. The origin's own sessions, which runs record, have them too.
_CONTINUED = re.compile(r"\d{8}_\d{6}_[0-9a-f]{6,}")
_BY_HAND = "POST /admin/owners"


@dataclass(slots=True)
class Chats:
    caller: str = ""
    upstreams: dict[str, str] = field(default_factory=dict)
    """By session id."""
    notes: list[str] = field(default_factory=list)


def find(home: Home, config: Config, caller: str, upstreams: Mapping[str, str]) -> Chats:
    """`upstreams` has the upstream of each Herald profile that the caller may chat with."""
    chats, files = Chats(caller), _state_files(home, config)
    names = [str(name) for name in as_object(config.get("hermes_herald.profiles"))]
    unplaced: set[str] = set()
    for file in files:
        try:
            found = list(
                _sessions(json.loads(file.read_bytes()), names, names[0] if len(names) == 1 else None)
            )
        except (OSError, ValueError, RecursionError):
            chats.notes.append(f"Herald's state in {file} can't be read.")
            continue
        chats.upstreams |= {each: upstreams[name] for each, name in found if name and name in upstreams}
        unplaced |= {session for session, name in found if name is None}
    for session in sorted(unplaced - set(chats.upstreams)):
        chats.notes.append(f"Herald's state names no profile for {session}. Give it with {_BY_HAND}.")
    if not chats.upstreams:
        where = ", ".join(map(str, files)) or home.folder
        chats.notes.append(
            f"No Herald chat was found in {where}. If one gets 403 not_owner, give it with {_BY_HAND}."
        )
    return chats


def hand_over(chats: Chats, url: str, policy: Policy) -> tuple[list[str], bool]:
    """What became of each, and whether another run could do more. None is taken from another caller."""
    said, key = [], _admins_key(policy)
    cost = "Until they are given, Herald's earlier chats get 403 not_owner"
    if not key:
        return [f"{cost}. That needs an admin's key: export the policy's, or set TOOLWEIR_API_KEY."], True
    for session, upstream in chats.upstreams.items():
        gift = {"caller": chats.caller, "upstream": upstream, "session": session, "if_unowned": True}
        reply = ask(f"{url}/admin/owners", bearer(key), "POST", json.dumps(gift).encode())
        reason = as_text(as_object(reply.fields.get("error")).get("message"))
        if reply.status == 200:
            said.append(f"The chat {session} at {upstream} belongs to {chats.caller}.")
        elif reply.status == 409:
            del gift["if_unowned"]
            said.append(f"{reason} To take it even so, {_BY_HAND} with {json.dumps(gift)}")
        else:
            return [*said, f"{cost}. Toolweir at {url} {reply}. {reason}".strip()], True
    return said, False


def _admins_key(policy: Policy) -> str | None:
    known = (key for key in sorted(policy.keys) if not key.endswith(UNSET))
    admins = (key for key in known if (caller := policy.caller_with(key)) and caller.admin)
    return next(admins, None) or os.environ.get("TOOLWEIR_API_KEY")


def _state_files(home: Home, config: Config) -> list[Path]:
    if named := home.expand(config.get("hermes_herald.state_file")):
        return [home.folder / os.path.expanduser(named)]  # noqa: PTH111 (Path raises for an unknown user)
    return sorted({*home.folder.glob("*herald*.json"), *home.folder.glob("*/*herald*.json")})


def _sessions(
    value: object, names: list[str], profile: str | None, *, is_keyed: bool = False
) -> Iterator[tuple[str, str | None]]:
    """Each id with its profile, which is a key above it or a value beside it."""
    if isinstance(value, str):
        if _CREATED_BY_API.fullmatch(value) or (is_keyed and _CONTINUED.fullmatch(value)):
            yield value, profile
    elif isinstance(value, dict | list):
        members = value if isinstance(value, dict) else dict(enumerate(value))
        beside = next((each for each in members.values() if each in names), None)
        for key, member in members.items():
            if key in names:
                yield from _sessions(member, names, key, is_keyed=True)
            else:
                yield from _sessions(member, names, beside or profile, is_keyed=is_keyed)
