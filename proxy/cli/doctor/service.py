"""Checks of Toolweir itself: the running proxy, its policy and its store."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interceptors.outputs.handover import PROTOCOL
from interceptors.policy.model import Policy
from proxy.cli.doctor import probe
from proxy.cli.doctor.checks import Check, failed, passed, skipped
from proxy.config.document import read_bytes
from proxy.config.findings import PolicyError
from proxy.config.loading import load
from proxy.config.settings import PolicyOptions
from proxy.core.units import counted
from storage.backends.location import Servers
from storage.errors import LedgerError, StoreError
from storage.store import LEDGER_FILE, Store


@dataclass(frozen=True, slots=True)
class Running:
    """What the proxy says of itself."""

    url: str
    key: str = field(repr=False)
    readiness: probe.Probed
    greeting: probe.Probed

    @classmethod
    def at(cls, url: str, key: str) -> "Running":
        readiness = probe.ask(f"{url}/readyz", probe.bearer(key))
        greeting = probe.ask(f"{url}/plugin", probe.bearer(key)) if readiness.status else readiness
        return cls(url, key, readiness, greeting)

    @property
    def is_up(self) -> bool:
        return isinstance(self.readiness.fields.get("problems"), dict)

    @property
    def problems(self) -> Mapping[str, Any]:
        return self.readiness.fields["problems"] if self.is_up else {}

    @property
    def ages(self) -> bool:
        return bool(self.greeting.fields.get("ageing", True))

    def warns_of(self, part: str) -> bool:
        return self.is_up and part in (self.readiness.fields.get("warnings") or ())


def check_proxy(running: Running) -> Check:
    url, answer, greeting = running.url, running.readiness, running.greeting
    if not answer.status:
        return failed("proxy", f"{url} {answer}", "start it with toolweir serve, or give its --url")
    if answer.status == 401 or (greeting.status == 401 and running.key):
        mend = "put a caller's key in Hermes's model.api_key, or in TOOLWEIR_API_KEY for this check alone"
        return failed("proxy", f"{url} knows no caller with the key", mend)
    if answer.status == 403:
        return failed("proxy", f"{url} {answer}", "list that host under hosts in the policy")
    if not running.is_up:
        return failed("proxy", f"what is at {url} is not Toolweir", "give Toolweir's --url, or free the port")
    if "server" in running.problems:
        return failed("proxy", f"{url} is shutting down", "start it again with toolweir serve")
    if greeting.status == 401:
        return passed("proxy", f"running at {url}, for callers with a key")
    if greeting.fields.get("protocol") != PROTOCOL:
        return failed("proxy", f"{url} runs another version", "restart toolweir serve")
    return passed("proxy", f"running at {url} in {greeting.fields.get('mode')} mode")


def check_policy(options: PolicyOptions, running: Running) -> tuple[Check, Policy | None]:
    file, policy = options.file, None
    mend = f"correct the file; toolweir policy check {file or 'FILE'} lists every fault"
    try:
        if file:
            policy = load(str(file), read_bytes(file), options).policy
    except PolicyError as error:
        return failed("policy", str(error.findings[0]).rstrip("."), mend), None
    if running.warns_of("policy"):
        return failed("policy", "the proxy refused its file, and keeps the last good one", mend), policy
    return passed("policy", f"{file} is valid") if file else skipped("policy", "no --policy is given"), policy


def check_store(data: Path, servers: Servers, running: Running) -> Check:
    mend = "free some space, correct the folder's owner and mode, or give serve another --data"
    mend = "check that its servers are running, and their URLs and credentials" if servers else mend
    if parts := [part for part in ("store", "ledger") if part in running.problems]:
        return failed("store", f"the proxy's {' and '.join(parts)} can't be used", mend)
    if servers:
        return _check_servers(data, servers, mend)
    try:
        if not (data / LEDGER_FILE).exists():
            nearest = next(folder for folder in (data, *data.parents) if folder.exists())
            if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
                return failed("store", f"{nearest} is not a folder that can be written", mend)
            return passed("store", "the proxy's takes writes" if running.is_up else f"{data} can be made")
        with contextlib.closing(Store(data)) as store:
            store.start()
            if store.problems:
                return failed("store", f"{data}: {'; '.join(store.problems.values()).rstrip('.')}", mend)
            count, _ = store.catalogue.totals()
    except (LedgerError, OSError) as error:
        return failed("store", f"{data}: {str(error).rstrip('.')}", mend)
    return passed("store", f"{data} takes writes, and holds {counted(count, 'artifact')}")


def _check_servers(data: Path, servers: Servers, mend: str) -> Check:
    try:
        with contextlib.closing(Store(data, servers=servers)) as store:
            store.check_servers()
    except (LedgerError, StoreError) as error:
        return failed("store", str(error), mend)
    places = f"the ledger is {store.ledger.label}, and the artifacts are in {store.files.label}"
    return passed("store", places)
