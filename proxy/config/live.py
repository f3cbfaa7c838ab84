"""The policy in force, and its reloading.

The file is read again and again rather than watched. Notifications miss a swapped symlink further up the
path, and saves on network and container mounts; reading a few kilobytes misses nothing.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interceptors.policy.model import Policy
from proxy.config.findings import Finding, PolicyError
from proxy.config.settings import PolicyOptions
from proxy.core.descriptions import timestamp
from proxy.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from proxy.config.loading import Loaded

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


class LivePolicy:
    def __init__(
        self,
        options: PolicyOptions,
        metrics: Metrics,
        objection: Callable[[Policy], str | None],
        inherited: bytes | None = None,
    ) -> None:
        """Raises PolicyError. `objection` says why a valid policy does not suit this server.

        `inherited` is the file as another worker last accepted it.
        """
        self.content: bytes | None = None
        """The bytes of the file that is in force."""
        self._objection = objection
        self.on_change: list[Callable[[Policy], None]] = []
        self._options = options
        self._metrics = metrics
        self._reloading = asyncio.Lock()
        self._errors: list[Finding] = []
        self._warnings: list[Finding] = []
        self._loaded_at = time.time()
        metrics.policy_valid.set(1)
        if options.file is not None:
            self._judged = inherited or _read(options.file)
            loaded = self._load(self._judged)
            self._warnings = list(loaded.warnings) if inherited else []  # those have been logged
            self._adopt(loaded)
        elif upstreams := [options.upstream] if options.upstream else options.found:
            self.current = Policy(
                {each.name: each for each in upstreams},
                options.upstream.name if options.upstream else None,
                outputs=options.outputs,
                ageing=options.ageing,
                retention=options.retention,
                servers=options.servers,
            )
        else:
            raise ValueError("a policy needs a file or an upstream")

    def status(self) -> dict[str, Any]:
        return {
            "file": self._options.file and str(self._options.file),
            "ok": not self._errors,
            "loaded": timestamp(self._loaded_at),
            "errors": [*map(str, self._errors)],
            "warnings": [*map(str, self._warnings)],
        }

    async def reload(self) -> None:
        if self._options.file is not None:
            async with self._reloading:
                await self._apply(await asyncio.to_thread(_read, self._options.file))

    async def reload_if_changed(self) -> None:
        if self._options.file and await asyncio.to_thread(_read, self._options.file) != self._judged:
            await self.reload()

    async def follow(self) -> None:
        """Applies a change once two readings agree: a half-written file can be a valid, laxer policy."""
        earlier = None
        while self._options.file is not None:
            await asyncio.sleep(_POLL_SECONDS)
            async with self._reloading:
                content = await asyncio.to_thread(_read, self._options.file)
                if content == earlier != self._judged:
                    await self._apply(content)
                earlier = content

    async def _apply(self, content: bytes | Finding) -> None:
        self._judged = content
        try:
            loaded = await asyncio.to_thread(self._load, content)
            if self.current.callers and not loaded.policy.callers:
                message = "removing the callers would let anyone in, so it needs a restart"
                raise loaded.document.error(("callers",), message)
            if loaded.policy.servers != self.current.servers:
                message = "moving the ledger or the artifacts, or a new password for them, needs a restart"
                raise loaded.document.error(("storage",), message)
            if objection := self._objection(loaded.policy):
                raise loaded.document.error(("upstreams",), objection)
        except PolicyError as error:
            self._refuse(error)
        except Exception:
            log.exception("reading the policy failed inside Toolweir")
            self._refuse(PolicyError([Finding(str(self._options.file), None, (), "see Toolweir's log")]))
        else:
            self._adopt(loaded)
            self._metrics.reloads.labels("ok").inc()
            log.info("the policy was reloaded")

    def _load(self, content: bytes | Finding) -> "Loaded":
        from proxy.config.loading import load  # without a file, start-up is spared pydantic

        if isinstance(content, Finding):
            raise PolicyError([content])
        return load(str(self._options.file), content, self._options)

    def _adopt(self, loaded: "Loaded") -> None:
        for warning in loaded.warnings:
            if warning not in self._warnings:
                log.warning("%s", warning)
        self.current, self._loaded_at = loaded.policy, time.time()
        self.content = self._judged if isinstance(self._judged, bytes) else None
        self._errors, self._warnings = [], list(loaded.warnings)
        self._metrics.policy_valid.set(1)
        for listener in self.on_change:
            listener(self.current)

    def _refuse(self, error: PolicyError) -> None:
        self._errors = error.findings
        self._metrics.reloads.labels("failed").inc()
        self._metrics.policy_valid.set(0)
        log.error("the last good policy stays in force: %s", error)


def _read(path: Path) -> bytes | Finding:
    from proxy.config.document import read_bytes

    try:
        return read_bytes(path)
    except PolicyError as error:
        return error.findings[0]
