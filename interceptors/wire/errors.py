"""The errors that Toolweir itself answers with."""


class ProxyError(Exception):
    """A dialect renders it for the client. The message names the cause and says what to change.

    Hermes compacts its history when an error mentions context length, token limits or "exceeds the
    limit", so messages avoid those phrases.
    """

    def __init__(self, status: int, code: str, message: str, *, retryable: bool | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retryable = status >= 500 if retryable is None else retryable
        self.headers: dict[str, str] = {}


class DenialError(ProxyError):
    """Policy refused the call. `rule` is the path of the policy key that decided, if one did."""

    def __init__(self, code: str, message: str, *, status: int = 403, rule: tuple[str, ...] = ()) -> None:
        super().__init__(status, code, message)
        self.rule = rule


def quoted(text: str) -> str:
    """A client's text, fit for a message."""
    return ascii(text[:100])
