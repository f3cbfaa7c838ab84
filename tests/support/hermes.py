"""Real Hermes Agent, in a home of its own, with everything that would dial out switched off."""

import asyncio
import json
import os
import shutil
import sqlite3
import tempfile
import time
import weakref
from contextlib import asynccontextmanager, closing
from pathlib import Path

from tests.support.cli import toolweir


class Hermes:
    def __init__(self, folder, base_url, api_key="none", home=None, **config):
        self.executable = Path(os.environ["HERMES_BIN"])
        self.home, self.work = home or folder / "hermes", folder / "work"
        for path in (self.home / "cache", self.work, folder / "user"):
            path.mkdir(parents=True, exist_ok=True)
        # Hermes puts Unix sockets here, and a test's own folder has too long a path for those.
        temporary = tempfile.mkdtemp(prefix="hermes-", dir="/tmp")
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        files = {
            # JSON is YAML.
            "config.yaml": {
                "model": {
                    "provider": "custom",
                    "base_url": base_url,
                    "default": "gpt-4o",
                    "api_key": api_key,
                },
                "model_catalog": {"enabled": False},
                "security": {"tirith_enabled": False, "allow_lazy_installs": False},
                "lsp": {"enabled": False},
                "curator": {"enabled": False},
                **config,
            },
            # Two catalogue downloads and the update check have no switch, but respect a fresh cache.
            "models_dev_cache.json": {"stub": {"models": {}}},
            "cache/openrouter_model_metadata.json": {"stub": {}},
            ".update_check": {"ts": int(time.time()), "behind": 0, "rev": None, "ver": "0.19.0"},
        }
        for name, content in files.items():
            (self.home / name).write_text(json.dumps(content))
        self._environment = {
            "PATH": f"{self.executable.parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(folder / "user"),
            "HERMES_HOME": str(self.home),
            "TMPDIR": temporary,
        }

    def set_up(self, url, *flags):
        """Runs `toolweir setup hermes` on this home, for the proxy at `url`. Returns what it printed."""
        done = toolweir("setup", "hermes", "--hermes-home", self.home, "--url", url, "--yes", *flags)
        assert done.returncode == 0, done.err
        return done.out

    async def start(self, *arguments, output=asyncio.subprocess.PIPE, program=None):
        return await asyncio.create_subprocess_exec(
            program or self.executable,
            *arguments,
            cwd=self.work,
            env=self._environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=asyncio.subprocess.STDOUT,
        )

    async def ask(self, prompt):
        """One turn, with commands run unapproved: only for a scripted model."""
        return await self.run("-z", prompt)

    async def evaluate(self, script):
        """Runs a script in Hermes's own Python, and returns what it leaves in `found`."""
        script += "\nimport json; print('\\nfound:', json.dumps(found))"
        output = await self.run("-c", script, program=self.executable.with_name("python"))
        return json.loads(output.rpartition("\nfound:")[2].splitlines()[0])

    async def run(self, *arguments, program=None):
        process = await self.start(*arguments, program=program)
        try:
            output, _ = await asyncio.wait_for(process.communicate(), 180)
        finally:
            if process.returncode is None:
                process.kill()
        assert process.returncode == 0, output.decode()
        return output.decode()

    @asynccontextmanager
    async def gateway(self):
        with (self.home / "gateway.log").open("wb") as log:
            process = await self.start("gateway", "run", output=log)
        try:
            yield
        finally:
            process.kill()
            await process.wait()

    def history(self):
        """The role, content and tool calls of each message that Hermes has kept."""
        with closing(sqlite3.connect(self.home / "state.db")) as state:
            return state.execute("SELECT role, content, tool_calls FROM messages ORDER BY id").fetchall()
