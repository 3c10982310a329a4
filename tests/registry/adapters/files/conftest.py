"""Real stores on loopback. Each test gets an area of its own, with the connector's root and a folder beside it."""

import asyncio
import getpass
import os
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from reach_project.server.processes import dies_with_parent
from registry.adapters.base import Invocation, Limits
from registry.adapters.files.adapter import FilesAdapter
from registry.adapters.files.config import FilesConfig
from registry.validation import Invalid, Validator
from tests.harness import eventually
from tests.needs import require
from tests.registry.adapters.test_auth import identity
from tests.stack import free_port

PASSWORD = "a-long-test-pa55word"
EVERYTHING = ["list", "stat", "read", "write", "delete"]
SECRET = b"What lies outside the root."


@dataclass
class Server:
    root: str  # With `{port}` where that belongs.
    folder: Path
    port: int = 0
    keys: dict = field(default_factory=dict)
    secrets: dict = field(default_factory=dict)
    bucket: Any = None


class Area:
    """Its methods go straight to the store. Names start above the root: `root/a.txt` is the connector's `a.txt`."""

    def __init__(self, kind, server):
        self.kind, self.server, self.name = kind, server, uuid.uuid4().hex
        self.folder = server.folder / self.name
        self.limits = Limits(file_roots=(self.folder / "root",))
        if not server.bucket:
            (self.folder / "root").mkdir(parents=True)
        self.put("outside/secret.txt", SECRET)

    def config(self, port=None, below=""):
        port = port or self.server.port
        endpoint = {"endpoint": f"http://127.0.0.1:{port}"} if self.server.bucket else {}
        root = f"{self.server.root.format(port=port)}/{self.name}/root{below}"
        return {"root": root, "allow": EVERYTHING} | self.server.keys | endpoint

    def put(self, name, content):
        if self.server.bucket:
            self.server.bucket.pipe_file(f"company/{self.name}/{name}", content)
        else:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)

    def files(self, under="root"):
        if bucket := self.server.bucket:
            start = f"company/{self.name}/{under}/"
            return {key.removeprefix(start): bucket.cat_file(key) for key in bucket.find(start)}
        top = self.folder / under
        found = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
        return {str(file.relative_to(top)): file.read_bytes() for file in found if not file.is_symlink()}


class Connector:
    def __init__(self, area, below="", secrets=None, limits=None, **config):
        config = FilesConfig.model_validate(area.config(below=below) | config)
        self.adapter = FilesAdapter(config, secrets or area.server.secrets, limits or area.limits)
        self.loop = asyncio.new_event_loop()
        self.run = self.loop.run_until_complete

    def describe(self):
        self.tools = {tool.name: tool for tool in self.run(self.adapter.describe(None)).tools}
        self._validators = {name: Validator(tool.input_schema) for name, tool in self.tools.items()}
        return self

    def invocation(self, tool, path=None, tenant="", approved=None, timeout=20, **params):
        operation = self.tools[tool].operation
        params = self._validators[tool].prepare(params | ({} if path is None else {"path": path})).params
        if problems := FilesAdapter.vet(operation, params):
            raise Invalid(problems)
        return Invocation(operation, params, tenant=tenant, approved=approved, timeout=timeout)

    def call(self, *arguments, **params):
        return self.run(self.adapter.execute(self.invocation(*arguments, **params))).value

    def preview(self, *arguments, **params):
        return self.run(self.adapter.preview(self.invocation(*arguments, **params)))

    def close(self):
        self.run(self.adapter.aclose())
        self.loop.close()


@pytest.fixture
def connector_class():
    return Connector


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, preexec_fn=dies_with_parent(signal.SIGKILL), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def key_pair(file, kind="ed25519"):
    subprocess.run([require("ssh-keygen"), "-q", "-t", kind, "-N", "", "-f", file], check=True)
    return file.read_text(), file.with_suffix(".pub").read_text()


@pytest.fixture(scope="session")
def local_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    return Server(str(folder), folder)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    s3fs, program = pytest.importorskip("s3fs"), require("minio")
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    (folder / "data" / "company").mkdir(parents=True)
    env = {"MINIO_ROOT_USER": "clerk", "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with running(*command, env=env | {"HOME": str(folder)}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        eventually(lambda: listens(port), 60)
        login = {"key": "clerk", "secret": PASSWORD, "client_kwargs": {"region_name": "us-east-1"}}
        bucket = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False, **login)

        def started():
            with suppress(OSError):
                return bucket.pipe_file("company/started", b"")

        eventually(started, 60)
        keys = {"access_key_id": "clerk", "secret_key": {"secret": "key"}}
        yield Server("s3://company", folder / "data" / "company", port, keys, {"key": PASSWORD}, bucket)


@pytest.fixture(scope="session")
def sftp_server(tmp_path_factory):
    pytest.importorskip("paramiko")
    program, folder, port = require("sshd"), tmp_path_factory.mktemp("sftp"), free_port()
    # Clients prefer Ed25519, so pinning the other key shows that the right kind is asked for.
    key_pair(folder / "host_ed25519")
    (_, host_key), (private_key, _) = key_pair(folder / "host_ecdsa", "ecdsa"), key_pair(folder / "clerk")
    (folder / "config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host_ed25519
        HostKey {folder}/host_ecdsa
        AuthorizedKeysFile {folder}/clerk.pub
        AuthenticationMethods publickey
        StrictModes no
        PidFile none
        Subsystem sftp internal-sftp
        ForceCommand internal-sftp
        DisableForwarding yes
    """)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # As root it wants the empty folder that its service would make.
    with running(program, "-D", "-e", "-f", folder / "config", stderr=subprocess.DEVNULL):
        eventually(lambda: listens(port), 30)
        keys = {"host_key": host_key, "private_key": {"secret": "key"}}
        yield Server(f"sftp://{getpass.getuser()}@127.0.0.1:{{port}}{folder}", folder, port, keys, {"key": private_key})


@pytest.fixture(scope="session")
def ftp_servers(tmp_path_factory):
    pytest.importorskip("fsspec")
    folder, (cert, key) = tmp_path_factory.mktemp("ftp"), identity()
    (folder / "server.pem").write_text(key + cert)
    command = [sys.executable, Path(__file__).with_name("ftp_server.py"), folder, PASSWORD, folder / "server.pem"]
    with running(*command, stdout=subprocess.PIPE) as process:
        plain, secure, old = map(int, process.stdout.readline().split())
        root, keys, secrets = "://clerk@127.0.0.1:{port}", {"password": {"secret": "key"}}, {"key": PASSWORD}
        yield {
            "ftp": Server(f"ftp{root}", folder, plain, keys, secrets),
            "ftps": Server(f"ftps{root}", folder, secure, keys | {"tls": {"ca": cert}}, secrets),
            "old ftp": Server(f"ftp{root}", folder, old, keys, secrets),
        }


@pytest.fixture(params=["local", "s3", "sftp", "ftp"])
def area(request):
    kind, fixture = request.param, request.getfixturevalue
    return Area(kind, fixture(f"{kind}_server") if kind in ("local", "s3", "sftp") else fixture("ftp_servers")[kind])


def on(*kinds):
    return pytest.mark.parametrize("area", kinds, indirect=True)
