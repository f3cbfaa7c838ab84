"""A scripted model behind TLS, with a certificate authority of the test's own."""

import contextlib
import ssl

from aiohttp import web

from tests.support.model import Model


class TlsModel(Model):
    def __init__(self, folder):
        from cryptography import x509  # these come with the extra `capture`
        from mitmproxy.certs import CertStore

        super().__init__()
        store = CertStore.from_store(folder, "upstream", 2048)
        leaf = store.get_cert("localhost", [x509.DNSName("localhost")])
        (folder / "leaf.pem").write_bytes(leaf.cert.to_pem())
        self.authority = folder / "upstream-ca-cert.pem"
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(folder / "leaf.pem", folder / "upstream-ca.pem")

    @contextlib.asynccontextmanager
    async def running(self):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self._context).start()
        self.root = f"https://localhost:{runner.addresses[0][1]}"
        self.url = f"{self.root}/v1"
        try:
            yield self
        finally:
            await runner.cleanup()
