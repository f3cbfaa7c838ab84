"""The files in a Hermes home that Toolweir reads or writes."""

import contextlib
import json
import os
import re
import shutil
import stat
import tempfile
import time
from pathlib import Path
from typing import Any

PLUGIN = "toolweir"

# The wheel keeps the checkout's layout, so one path serves both.
_SHIPPED = Path(__file__).parents[3] / "deploy" / "hermes-plugin"
# __init__.py is written last, so that a Hermes which starts during an upgrade finds all that it imports.
PLUGIN_FILES = (
    "engine.py",
    "gauges.py",
    "hermes_config.py",
    "history.py",
    "index.py",
    "plugin.yaml",
    "__init__.py",
)
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(\"[^\"\n]*\"|'[^'\n]*'|\S*)", re.M)


class Home:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = folder / "config.yaml"
        self.record = folder / "toolweir-setup.json"
        self.plugin = folder / "plugins" / PLUGIN
        self._settings = self.plugin / "settings.json"

    @property
    def variables(self) -> dict[str, str]:
        """As Hermes would have them: its .env beats the shell."""
        found = dict(os.environ)
        with contextlib.suppress(OSError):
            text = (self.folder / ".env").read_text("utf-8", "replace")
            found |= {name: value.strip("\"'") for name, value in _ASSIGNMENT.findall(text)}
        return found

    def expand(self, value: object) -> str:
        variables, text = self.variables, str(value or "")
        return re.sub(r"\$\{([^}]+)\}", lambda name: variables.get(name[1], name[0]), text).strip()

    @property
    def plugin_settings(self) -> dict[str, Any]:
        return read_json(self._settings)

    @property
    def plugin_is_current(self) -> bool:
        try:
            return all((self.plugin / n).read_bytes() == (_SHIPPED / n).read_bytes() for n in PLUGIN_FILES)
        except OSError:
            return False

    def install_plugin(self, settings: dict[str, Any]) -> None:
        self.plugin.mkdir(parents=True, exist_ok=True)
        for name in PLUGIN_FILES:
            write(self.plugin / name, (_SHIPPED / name).read_bytes())
        write_json(self._settings, settings)

    def remove_plugin(self) -> None:
        if self.plugin.is_symlink():
            self.plugin.unlink()
        elif self.plugin.exists():
            shutil.rmtree(self.plugin)

    def back_up(self, data: bytes) -> Path:
        """Writes a private file, since it may hold a key, and never over an earlier backup."""
        prefix = f"config.yaml.toolweir-{time.strftime('%Y%m%d-%H%M%S')}-"
        descriptor, name = tempfile.mkstemp(".bak", prefix, self.folder)
        os.close(descriptor)
        write(Path(name), data)
        return Path(name)


def write(path: Path, data: bytes) -> None:
    """All or nothing. A link stays a link, a file keeps its mode, and a new one is private."""
    path = path.resolve()
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            with contextlib.suppress(FileNotFoundError, PermissionError):
                before = path.stat()
                os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
                os.fchown(descriptor, before.st_uid, before.st_gid)
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def write_json(path: Path, fields: dict[str, Any]) -> None:
    write(path, json.dumps(fields, indent=2, default=str).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
