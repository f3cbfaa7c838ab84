# mypy: disable-error-code="import-not-found"
"""The certificate authority that signs for captured hosts. Only a program that is told of it trusts it."""

import contextlib
import os
import re
import ssl
import tempfile
from pathlib import Path

import certifi
from mitmproxy.certs import CertStore
from mitmproxy.options import CONF_BASENAME

_KEY = f"{CONF_BASENAME}-ca.pem"
_KEY_BITS = 2048
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificate = folder / "ca.pem"
        self.bundle = folder / "bundle.pem"
        """Ours and the usual roots, since most variables replace a program's roots rather than add one."""

    def prepare(self) -> None:
        """Raises OSError, or ValueError if the key is of no use."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        key = self.folder / _KEY
        if not key.exists():
            self._create(key)
        key.chmod(0o600)
        ours = CertStore.from_store(self.folder, CONF_BASENAME, _KEY_BITS).default_ca
        if ours.has_expired():
            raise ValueError("expired")
        roots = Path(ssl.get_default_verify_paths().cafile or certifi.where()).read_bytes()
        self._write(self.certificate, ours.to_pem())
        self._write(self.bundle, b"\n".join(dict.fromkeys(_PEM.findall(ours.to_pem() + roots))) + b"\n")

    def _create(self, key: Path) -> None:
        """Works in a scratch folder, so that neither half a key nor mitmproxy's other copies remain."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            CertStore.create_store(Path(scratch), CONF_BASENAME, _KEY_BITS, "Toolweir", "Toolweir capture")
            with contextlib.suppress(FileExistsError):  # another server on this folder was first
                os.link(Path(scratch, _KEY), key)

    def _write(self, path: Path, content: bytes) -> None:
        """Replaces the file in one step, since a running program may be reading it."""
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(path)
