import hashlib
import json
import random

import pytest

from tests.support.chat import BIG, ERROR_LINE, big_log, envelope, id_of, lines_of
from tests.support.stored import artifact_files, damage, unwritable

RESULT = envelope(BIG)
PATH = f"/artifacts/{id_of(RESULT)}"


async def ingest(proxy, raw):
    response = await proxy.fetch("/artifacts?tool=terminal", "POST", data=raw)
    assert response.status == 201
    return response.headers["Location"]


@pytest.fixture
async def proxy(proxy):
    assert await ingest(proxy, RESULT.encode()) == PATH
    return proxy


async def test_the_text_and_the_raw_result_are_served_as_plain_text(proxy):
    text, raw = await proxy.fetch(PATH), await proxy.fetch(f"{PATH}/raw")
    assert (text.data.decode(), raw.data.decode()) == (BIG, RESULT)
    assert text.headers["ETag"] != raw.headers["ETag"]
    for response in (text, raw):
        assert (response.content_type, response.headers["X-Content-Type-Options"]) == (
            "text/plain",
            "nosniff",
        )


@pytest.mark.parametrize(
    "raw", [b"", b"a\r\nb\rc\x0b\xe2\x80\xa8\n\n", random.Random(1).randbytes(3 * 2**20)], ids=len
)
async def test_any_bytes_come_back_exactly(proxy, raw):
    path = await ingest(proxy, raw)
    assert (await proxy.fetch(path)).data == raw


@pytest.mark.parametrize(
    ("lines", "first", "last"),
    [("499-501", 499, 501), ("7", 7, 7), ("999-", 999, 1000), ("1000-5000", 1000, 1000)],
)
async def test_lines(proxy, lines, first, last):
    assert (await proxy.fetch(f"{PATH}?lines={lines}")).data.decode() == lines_of(BIG, first, last)


@pytest.mark.parametrize("lines", ["0-5", "9-2", "a-b", "", "-5", "1-2-3", "²", "9" * 5000])
async def test_a_malformed_line_range_is_a_400(proxy, lines):
    assert (await proxy.fetch(PATH, params={"lines": lines})).status == 400


@pytest.mark.parametrize(("suffix", "whole"), [("", BIG), ("/raw", RESULT)], ids=["text", "raw"])
@pytest.mark.parametrize(
    ("wanted", "part"),
    [("0-0", slice(1)), ("10-99", slice(10, 100)), ("-20", slice(-20, None)), ("50-999999", slice(50, None))],
)
async def test_byte_ranges(proxy, suffix, whole, wanted, part):
    response = await proxy.fetch(PATH + suffix, headers={"Range": f"bytes={wanted}"})
    offsets = range(len(whole))[part]
    assert (response.status, response.data.decode()) == (206, whole[part])
    assert response.headers["Content-Range"] == f"bytes {offsets[0]}-{offsets[-1]}/{len(whole)}"


@pytest.mark.parametrize("wanted", [f"{len(BIG)}-", "-0"])
async def test_a_range_past_the_end_is_a_416(proxy, wanted):
    response = await proxy.fetch(PATH, headers={"Range": f"bytes={wanted}"})
    assert (response.status, response.headers["Content-Range"]) == (416, f"bytes */{len(BIG)}")


@pytest.mark.parametrize(
    "headers",
    [{"Range": "bytes=0-1,5-6"}, {"Range": "bytes=9-2"}, {"Range": "bytes=0-1", "If-Range": '"old"'}],
)
async def test_a_range_that_does_not_apply_gets_the_whole(proxy, headers):
    response = await proxy.fetch(PATH, headers=headers)
    assert (response.status, response.data.decode()) == (200, BIG)


async def test_head_and_etag(proxy):
    head = await proxy.fetch(PATH, "HEAD")
    assert (head.status, head.content_length, head.data) == (200, len(BIG), b"")
    assert (await proxy.fetch(PATH, headers={"If-None-Match": head.headers["ETag"]})).status == 304


async def test_meta(proxy):
    meta = json.loads((await proxy.fetch(f"{PATH}/meta")).data)
    assert meta["sha256"] == hashlib.sha256(RESULT.encode()).hexdigest()
    assert (meta["tool"], meta["lines"], meta["raw_size"], meta["text_size"]) == (
        "terminal",
        1000,
        len(RESULT),
        len(BIG),
    )
    assert meta["stored_size"] == sum(path.stat().st_size for path in artifact_files(proxy.data))


async def all_items(proxy, path):
    items = []
    while path:
        page = json.loads((await proxy.fetch(path)).data)
        items, path = items + page["items"], page["next"]
    return items


async def test_the_listing_is_paged_newest_first(proxy):
    for seed in range(1, 5):
        await ingest(proxy, big_log(seed).encode())
    ids = [item["id"] for item in await all_items(proxy, "/artifacts?limit=2")]
    assert ids == [*(id_of(big_log(seed)) for seed in (4, 3, 2, 1)), id_of(RESULT)]


async def test_search(proxy):
    [hit] = await all_items(proxy, f"{PATH}/search?pattern=undefined&context=1")
    assert (hit["line"], hit["text"], hit["before"][0]["line"], hit["after"][0]["line"]) == (
        500,
        ERROR_LINE,
        499,
        501,
    )
    assert len(await all_items(proxy, f"{PATH}/search?pattern=compiling&limit=300")) == 999


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/artifacts/art_0000000000000000", 404, "artifact_not_found"),
        ("GET", "/artifacts/..%2Fledger.sqlite", 400, "malformed_artifact_id"),
        ("GET", f"{PATH}/search?pattern=(", 400, "bad_pattern"),
        ("GET", f"{PATH}/search", 400, "bad_pattern"),
        ("GET", f"{PATH}/search?pattern=a&context=999", 400, "bad_parameter"),
        ("GET", f"{PATH}/other", 404, "no_such_route"),
        ("DELETE", PATH, 405, "no_such_route"),
    ],
)
async def test_errors_are_ours_and_name_their_cause(proxy, model, method, path, status, code):
    response = await proxy.fetch(path, method)
    assert (response.status, json.loads(response.data)["error"]["code"], model.seen) == (status, code, [])


@pytest.mark.parametrize("suffix", ["", "/raw", "?lines=1-2", "/search?pattern=a"])
async def test_a_corrupt_artifact_is_never_served(proxy, suffix):
    damage(proxy.data)
    response = await proxy.fetch(PATH + suffix)
    assert (response.status, json.loads(response.data)["error"]["code"]) == (500, "artifact_corrupt")


async def test_ingesting_into_a_failed_store_says_so(proxy):
    with unwritable(proxy.data):
        response = await proxy.fetch("/artifacts", "POST", data=b"new")
    assert (response.status, b"can't be written" in response.data) == (503, True)
