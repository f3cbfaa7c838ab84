"""Files as objects in an S3 bucket. Credentials, region and endpoint come from the standard AWS_ settings."""

import contextlib
import errno
import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar
from urllib.parse import urlsplit

import boto3
from botocore import exceptions
from botocore.config import Config

from storage.artifacts.files import PROBE, Files
from storage.artifacts.seekable import ReadAt
from storage.errors import StoreError

T = TypeVar("T")

# A call waits this long for a silent server, and once. After that, none waits until the server is back.
_SECONDS = 3
# What fails this quickly is tried again: a connection that had been closed, or S3's occasional 500.
_QUICK_SECONDS = 0.5
# One request for this much gives the size, and the index of any file with up to 30 MB of text.
_TAIL_BYTES = 4096
_CONFIG = Config(
    connect_timeout=_SECONDS,
    read_timeout=_SECONDS,
    retries={"total_max_attempts": 1},
    max_pool_connections=16,
    # Many servers lack the newer checksums, and our files carry their own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_REFUSALS = {
    "NoSuchBucket": "there is no such bucket; create it",
    "InvalidAccessKeyId": "the server does not know the access key; check AWS_ACCESS_KEY_ID",
    "SignatureDoesNotMatch": "the secret key is wrong; check AWS_SECRET_ACCESS_KEY",
    "AccessDenied": "access is denied; allow PutObject, GetObject, DeleteObject and ListBucket",
}

for _name in ("boto3", "botocore", "urllib3"):
    logging.getLogger(_name).setLevel(logging.ERROR)  # their debug lines quote signed headers


class Bucket(Files):
    is_local = False

    def __init__(self, url: str) -> None:
        """Raises StoreError."""
        self.label = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        try:
            self._client = boto3.Session().client("s3", config=_CONFIG)
        except exceptions.BotoCoreError as error:
            raise StoreError(f"the store {url} can't be used: {self._cause(error)}") from None
        except ValueError:  # its message quotes the URL
            raise StoreError("AWS_ENDPOINT_URL must look like https://HOST or http://HOST:PORT") from None

    def write(self, contents: dict[str, bytes]) -> None:
        for name, content in contents.items():
            self._ask(self._put, name, content)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[tuple[ReadAt, int]]:
        tail, total = self._ask(self._get, name, f"-{_TAIL_BYTES}")
        tail_start = total - len(tail)

        def read_at(offset: int, size: int) -> bytes:
            if offset >= tail_start or not size:
                return tail[offset - tail_start :][:size]
            return self._ask(self._get, name, f"{offset}-{offset + size - 1}")[0]

        yield read_at, total

    def size(self, name: str) -> int:
        try:
            return self._ask(self._get, name, "-1")[1]  # a HEAD's refusal would not give its cause
        except OSError:
            return 0

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask(self._delete, name)

    def remove_unfinished(self, before: float) -> None:
        """An object appears whole or not at all."""

    def probe(self) -> None:
        self._attempt(self._put, PROBE, b"\0")
        with contextlib.suppress(FileNotFoundError):  # replicas probe under one name
            self._attempt(self._get, PROBE, "-1")
            self._attempt(self._delete, PROBE)
        self.outage = None

    def _put(self, name: str, content: bytes) -> None:
        self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content)

    def _get(self, name: str, span: str) -> tuple[bytes, int]:
        """Those bytes, and the object's size."""
        try:
            reply = self._client.get_object(
                Bucket=self._bucket, Key=self._prefix + name, Range=f"bytes={span}"
            )
        except exceptions.ClientError as error:
            if _code(error) == "InvalidRange":  # it is empty, or was cut short
                return b"", 0
            raise
        data = reply["Body"].read()
        return data, int(reply.get("ContentRange", "").rpartition("/")[2] or len(data))

    def _delete(self, name: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def _ask(self, request: Callable[..., T], *arguments: object) -> T:
        if self.outage:
            raise OSError(errno.EIO, self.outage)
        return self._attempt(request, *arguments)

    def _attempt(self, request: Callable[..., T], *arguments: object, again: bool = True) -> T:
        began = time.monotonic()
        try:
            return request(*arguments)
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            cause, refused = self._cause(error), False
            if isinstance(error, exceptions.ClientError):
                if _code(error) == "NoSuchKey":
                    raise FileNotFoundError(errno.ENOENT, "there is no such object") from None
                refused = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) < 500
        if again and not refused and time.monotonic() - began < _QUICK_SECONDS:
            return self._attempt(request, *arguments, again=False)
        if not refused:
            self.outage = cause
        raise OSError(errno.EIO, cause)

    def _cause(self, error: Exception) -> str:
        """The library's and the server's own messages stay out, since they can quote a URL or a key."""
        if isinstance(error, exceptions.ClientError):
            return _REFUSALS.get(_code(error)) or f"the server answered {_code(error)[:60]!a}"
        if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
            return "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        if not isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            return f"check the AWS_ settings ({type(error).__name__})"
        server = urlsplit(self._client.meta.endpoint_url).netloc.rpartition("@")[2]
        if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
            return f"{server} did not answer within {_SECONDS} s"
        if isinstance(error, exceptions.SSLError):
            return f"TLS with {server} failed; check AWS_ENDPOINT_URL and AWS_CA_BUNDLE"
        return f"the connection to {server} failed; check that it is running, and AWS_ENDPOINT_URL"


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
