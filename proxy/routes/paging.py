"""Query parameters, and lists that come a page at a time."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from aiohttp import web

from interceptors.wire.errors import ProxyError
from proxy.core import units
from proxy.transport import downstream

ANY_COUNT = range(10**15)


def listing(request: web.Request, items: Iterable[Any], following: Mapping[str, int] | None) -> web.Response:
    """`following` has the parameters that ask for the next page, if there is one."""
    after = str(request.rel_url.update_query(following)) if following else None
    return downstream.json_response({"items": list(items), "next": after})


async def offset_listing(
    request: web.Request, fetch: Callable[[int, int], Awaitable[list[Any]]], describe: Callable[[Any], object]
) -> web.Response:
    """`fetch` takes a number of rows and an offset."""
    limit, skip = page_size(request), number_parameter(request, "offset", 0, ANY_COUNT)
    page = await fetch(limit + 1, skip)
    return listing(request, map(describe, page[:limit]), {"offset": skip + limit} if page[limit:] else None)


def page_size(request: web.Request) -> int:
    return number_parameter(request, "limit", 100, range(1, 1001))


def number_parameter(request: web.Request, name: str, default: int, allowed: range) -> int:
    text = request.query.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) in allowed):
        message = f"{name} must be a whole number from {allowed[0]} to {allowed[-1]}."
        raise ProxyError(400, "bad_parameter", message)
    return int(text)


def moment_parameter(request: web.Request, name: str) -> float | None:
    try:
        return units.parse_moment(request.query[name], time.time()) if name in request.query else None
    except ValueError as error:
        raise ProxyError(400, "bad_parameter", f"{name}: {error}.") from error
