"""Taking a port."""

import errno
import os
import socket

BACKLOG = 2048


class StartError(Exception):
    """Why the server can't start, in one line."""


def cannot_listen(host: str, port: int | None, option: str, error: OSError) -> StartError:
    cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such address"
    return StartError(f"can't listen on {host}:{port}: {cause}; choose another {option}")


def bind(host: str, port: int) -> list[socket.socket]:
    """A listening socket for each of the host's addresses. Raises StartError."""
    sockets: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        addresses = list(dict.fromkeys((family, address) for family, _, _, _, address in found))
        for family, (name, _, *scope) in addresses:
            chosen = sockets[0].getsockname()[1] if sockets else port
            try:
                sockets.append(socket.create_server((name, chosen, *scope), family=family, backlog=BACKLOG))
            except OSError as error:
                # localhost names an IPv6 address even on a machine that has none.
                is_absent = error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
                if not (is_absent and family == socket.AF_INET6 and len(addresses) > 1):
                    raise
    except OSError as error:
        for listener in sockets:
            listener.close()
        raise cannot_listen(host, port, "--port", error) from error
    return sockets
