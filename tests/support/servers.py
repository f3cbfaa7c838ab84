"""A real PostgreSQL and a real MinIO on loopback, which a test can stop or freeze.

python -m tests.support.servers COMMAND...

runs a command beside them, with LEDGER and ARTIFACTS set to their URLs.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from storage.backends.location import Servers
from tests.support.proxy import free_port

PASSWORD = "pg-secret-0123456789"
ACCESS_KEY, SECRET_KEY = "weir-access-key", "s3-secret-0123456789"
BUCKET = "toolweir"


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = self._spawn(stdout=log, stderr=log, cwd=self.folder)
        deadline = time.monotonic() + 60
        while not self._is_ready():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            assert time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.05)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self):
        """It takes connections, and says nothing."""
        self.process.send_signal(signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True).stdout.split()

        def signal_children(number):
            for child in children:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(child), number)

        try:
            signal_children(signal.SIGSTOP)
            yield
        finally:
            signal_children(signal.SIGCONT)
            self.process.send_signal(signal.SIGCONT)


class Postgres(Server):
    stop_signal = signal.SIGINT

    def __init__(self, folder):
        super().__init__(folder)
        # Debian keeps the server's programs off the PATH.
        found = [
            *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True),
            shutil.which("initdb"),
        ]
        assert found[0], "install PostgreSQL's server"
        self.programs = Path(found[0]).parent
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._user:
            shutil.chown(folder, "nobody")
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = [
            "--username=weir",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-sync",
        ]
        initdb = [self.programs / "initdb", *options, "--locale=C", "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, cwd=folder, **self._user)

    def url(self, database):
        return f"postgresql://weir:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _spawn(self, **options):
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return subprocess.Popen([self.programs / "postgres", *flags], **options, **self._user)

    def _is_ready(self):
        return not subprocess.run([self.programs / "pg_isready", "-q", "-d", self.url("postgres")]).returncode


class Minio(Server):
    stop_signal = signal.SIGKILL

    @property
    def variables(self):
        """All that the client reads, so that it looks for no profile and asks no metadata service."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def _spawn(self, **options):
        variables = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY, "HOME": self.folder}
        variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        return subprocess.Popen(command, env=variables, **options)

    def _is_ready(self):
        import boto3
        from botocore import config, exceptions

        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        with (
            contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError),
            contextlib.closing(client),
        ):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"")
            return True
        return False


@contextlib.contextmanager
def running(kind):
    with tempfile.TemporaryDirectory() as folder:
        server = kind(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()


def new_store(postgres):
    return Servers(postgres.new_database(), f"s3://{BUCKET}/{uuid.uuid4().hex}")


if __name__ == "__main__":
    with running(Postgres) as postgres, running(Minio) as minio:
        servers = new_store(postgres)
        variables = minio.variables | {"LEDGER": servers.ledger, "ARTIFACTS": servers.artifacts}
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | variables).returncode)
