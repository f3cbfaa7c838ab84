import contextlib
import gc
import os
from pathlib import Path

import aiohttp
import certifi
import pytest
from hypothesis import settings

from storage.store import Store
from tests.support import servers as real_servers
from tests.support.model import Model
from tests.support.policy import Network, act_as_agent
from tests.support.proxy import InProcessProxy, ProxyProcess

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of the SDKs' classes


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch):
    for name in [
        name for name in os.environ if name.startswith(("TOOLWEIR_", "OTEL_")) or name.endswith("_API_KEY")
    ]:
        monkeypatch.delenv(name)
    # Images often set this, and then each of some hundreds of commands would compile Toolweir again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(scope="session")
def one_root(tmp_path_factory):
    first, end, _ = Path(certifi.where()).read_bytes().partition(b"-----END CERTIFICATE-----\n")
    file = tmp_path_factory.mktemp("roots") / "root.pem"
    file.write_bytes(first + end)
    return file


@pytest.fixture(autouse=True)
def _few_roots(request, monkeypatch, one_root):
    """Each SDK client and each process would spend 40 ms on the public roots, which only capture needs."""
    if not request.node.get_closest_marker("capture"):
        monkeypatch.setenv("SSL_CERT_FILE", str(one_root))


@pytest.fixture
async def model():
    async with Model().running() as running:
        yield running


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=60),
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield session


@pytest.fixture
async def start(model, http, tmp_path):
    """Starts proxies that share one data folder unless told otherwise. Keywords are settings."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(upstream=model.url, data=tmp_path / "data", **settings):
            proxy = InProcessProxy(http)
            await proxy.start(upstream, data, **settings)
            stack.push_async_callback(proxy.stop)
            return proxy

        yield start


@pytest.fixture
async def proxy(start):
    return await start()


@pytest.fixture
async def spawn(model, http, tmp_path):
    """Like `start`, with the real command in a process of its own. Arguments are flags."""
    async with contextlib.AsyncExitStack() as stack:

        async def spawn(*flags, upstream=model.url, data=tmp_path / "data", **options):
            proxy = ProxyProcess(http)
            proxy.data = data
            stack.push_async_callback(proxy.kill)
            await proxy.start("--upstream", upstream, "--data", data, *flags, **options)
            return proxy

        yield spawn


@pytest.fixture
async def network(start, model, tmp_path):
    async with Model().running() as frontier, Model().running() as agent:
        act_as_agent(agent)
        yield Network(start, tmp_path, model, frontier, agent)


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path / "data")) as opened:
        yield opened


@pytest.fixture(scope="session")
def postgres():
    with real_servers.running(real_servers.Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    with real_servers.running(real_servers.Minio) as server:
        yield server


@pytest.fixture
def servers(postgres, minio, monkeypatch):
    """An empty database and an empty prefix. A test that uses them needs the marker `shared`."""
    for name, value in minio.variables.items():
        monkeypatch.setenv(name, value)
    return real_servers.new_store(postgres)
