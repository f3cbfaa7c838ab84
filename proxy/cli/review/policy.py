"""The policy as a review needs it: the reviewer's entry, the storage, and whichever keys are at hand."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import click

from interceptors.policy.model import Alias, Policy
from interceptors.policy.upstreams import Upstream
from proxy.cli.policy import reporting
from proxy.cli.terminal import say
from proxy.config.document import read_bytes
from proxy.config.findings import PolicyError
from proxy.config.loading import Loaded, load, load_servers
from proxy.config.settings import PolicyOptions


@dataclass(frozen=True, slots=True)
class PartialPolicy:
    loaded: Loaded
    unset: list[str]
    """The variables that have a stand-in for a value."""

    @classmethod
    def read(cls, file: Path, upstream: Upstream | None) -> "PartialPolicy":
        unset: list[str] = []

        def variable(name: str) -> str:
            if value := os.environ.get(name):
                return value
            if name not in unset:
                unset.append(name)
            # A number passes as a count, a key or any part of a URL but its start.
            begins_url = re.search(rb"(?:url|origins)\W+\$\{%s\}" % re.escape(name).encode(), data)
            return f"http://{name}.unset.invalid" if begins_url else str(60_000 + unset.index(name))

        with reporting():
            data = read_bytes(file)
            load_servers(file)  # No stand-in will do for the ledger's address.
            try:
                return cls(load(str(file), data, PolicyOptions(upstream), variable), unset)
            except PolicyError:
                if unset:
                    say(f"These are not set, which may be the cause: {', '.join(unset)}.", err=True)
                raise

    @property
    def policy(self) -> Policy:
        return self.loaded.policy

    def require(self, alias: Alias) -> None:
        """Raises ClickException unless all that is needed to call it is set."""
        written = self.loaded.document.value
        entries = [
            (written.get(section) or {}).get(name)
            for section, name in (("upstreams", alias.upstream), ("models", alias.name))
        ]
        text = json.dumps(entries, default=str)
        if needed := [name for name in self.unset if f"${{{name}}}" in text]:
            raise click.ClickException(f"the reviewer needs {', '.join(needed)}, which is not set; export it")
