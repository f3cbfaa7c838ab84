"""The shell lines that send a program through capture."""

import shlex
from pathlib import Path

from proxy.capture.targets import Address


def exports(capture: Address, server: Address, certificate: Path, bundle: Path, *, with_callers: bool) -> str:
    """The key is left to the user's shell, so that these lines are safe in any log."""
    credentials = "caller:${CALLER_KEY:?set it to the key of a caller}@" if with_callers else ""
    direct = [server, Address("localhost", server.port)] if server.host == "127.0.0.1" else [server]
    return "\n".join(
        [
            "# In the shell of the program to capture:",
            f'export HTTPS_PROXY="http://{credentials}{capture}"',
            'export https_proxy="$HTTPS_PROXY" HTTP_PROXY="$HTTPS_PROXY" http_proxy="$HTTPS_PROXY"',
            f"export NO_PROXY={shlex.quote(','.join(map(str, direct)))}",
            'export no_proxy="$NO_PROXY"',
            f"export SSL_CERT_FILE={shlex.quote(str(bundle))}",
            'export REQUESTS_CA_BUNDLE="$SSL_CERT_FILE" CURL_CA_BUNDLE="$SSL_CERT_FILE"',
            f"export NODE_EXTRA_CA_CERTS={shlex.quote(str(certificate))} NODE_USE_ENV_PROXY=1",
        ]
    )
