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
