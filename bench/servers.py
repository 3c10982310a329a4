"""The servers of a production deployment, from the system's packages, each on loopback in a folder of its own."""

import ipaddress
import os
import pwd
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import psycopg
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.stack import alive, free_port, wait_for

NGINX_CONF = Path(__file__).parents[1] / "deploy" / "nginx.conf"


def program(name):
    """Debian keeps PostgreSQL's programs and the daemons off a user's PATH."""
    folders = [*sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin"))), os.environ["PATH"], "/usr/sbin"]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise SystemExit(f"This needs `{name}`. Install it from your system's packages.")


class Server:
    """A process that can be stopped or killed, and started again on the same port."""

    stop_signal = signal.SIGTERM
    unprivileged = True
    env = None

    def __init__(self):
        self.folder, self.port, self.process = Path(tempfile.mkdtemp(prefix="reach-server-")), free_port(), None
        self.spawn = {"cwd": self.folder, "stdin": subprocess.DEVNULL}
        if self.unprivileged and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.spawn |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def launch(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command(), env=self.env, stdout=log, stderr=log, **self.spawn)
        return self

    def wait(self):
        def ready():
            assert self.process.poll() is None, f"{self.command()} ended:\n{self.log[-3000:]}"
            return self.is_ready()

        wait_for(ready, type(self).__name__, 180)
        return self

    def start(self):
        return self.launch().wait()

    def stop(self):
        """Ask it to stop, and return its exit code."""
        if self.process is None:
            return None
        self.process.send_signal(self.stop_signal)
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        """kill -9 it and all below it, as when its machine is lost."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)  # So that it starts no child meanwhile.
            below = psutil.Process(self.process.pid).children(recursive=True)
            for each in (*below, self.process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            self.process.wait()
            wait_for(lambda: not alive(below), "its children to end")


class Postgres(Server):
    """Its role `reach` is no superuser."""

    stop_signal = signal.SIGINT

    def __init__(self, **options):
        super().__init__()
        self.password, self.options = secrets.token_hex(16), options
        (self.folder / "password").write_text(self.password)
        initdb = [program("initdb"), "-D", "data", "-U", "postgres", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(
            [*initdb, "-E", "UTF8", "--locale=C", "--no-sync"], check=True, capture_output=True, **self.spawn
        )

    def command(self):
        options = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **self.options}
        options["dynamic_shared_memory_type"] = "mmap"
        return [program("postgres"), "-D", "data", *(f"--{name}={value}" for name, value in options.items())]

    def url(self, name="postgres", user="reach", port=None):
        return f"postgresql://{user}:{self.password}@127.0.0.1:{port or self.port}/{name}"

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url(user="postgres")):
            return True
        return False

    def create(self, name):
        """A new, empty database. Returns its URL."""
        with psycopg.connect(self.url(user="postgres"), autocommit=True) as superuser:
            with suppress(psycopg.errors.DuplicateObject):
                superuser.execute(f"CREATE ROLE reach LOGIN PASSWORD '{self.password}'")
            superuser.execute(f"CREATE DATABASE {name} OWNER reach")
        return self.url(name)


class PgBouncer(Server):
    """In transaction mode, and as unkind as it can be: no state of a session outlives a transaction."""

    def __init__(self, postgres, pool_size=10):
        super().__init__()
        (self.folder / "users").write_text(f'"reach" "{postgres.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_login_retry = 1\n"
            f"default_pool_size = {pool_size}\nmax_client_conn = 500\nserver_round_robin = 1\n"
            "server_reset_query_always = 1\nlog_connections = 0\nlog_disconnections = 0\n"
        )

    stop_signal = signal.SIGQUIT

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]


class Redis(Server):
    """It stores nothing, so a restart loses every message."""

    def __init__(self):
        super().__init__()
        self.password = secrets.token_hex(16)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def command(self):
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [program("redis-server"), *address, "--save", "", "--requirepass", self.password]


class RabbitMQ(Server):
    def __init__(self):
        super().__init__()
        password = secrets.token_hex(16)
        self.url = f"amqp://reach:{password}@127.0.0.1:{self.port}//"
        (self.folder / "plugins").write_text("[].")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\ndefault_user = reach\ndefault_pass = {password}\n"
            "distribution.listener.interface = 127.0.0.1\ndisk_free_limit.absolute = 1MB\n"
        )
        self.names = PortMapper()
        quiet = "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"
        self.env = {
            "PATH": os.defpath,
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self.names.port),
            "RABBITMQ_NODENAME": "reach@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": quiet,
        }
        self.names.start()

    def __exit__(self, *_):
        with self.names:
            super().__exit__()

    def command(self):
        # Debian's script of this name on the PATH changes to the system's own account and folders.
        real = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
        return [str(real) if real.exists() else program("rabbitmq-server")]


class PortMapper(Server):
    """Erlang would start one by itself, on every address, and leave it running."""

    def command(self):
        return [program("epmd"), "-address", "127.0.0.1", "-port", str(self.port)]


class Nginx(Server):
    """deploy/nginx.conf, with nothing changed but addresses and paths."""

    def __init__(self, ports, changes=None):
        super().__init__()
        self.url, text = f"https://127.0.0.1:{self.port}", NGINX_CONF.read_text()
        for old, new in {
            "/tmp/nginx": f"{self.folder}/nginx",
            "/etc/nginx/tls": str(self.folder),
            "/dev/stdout": f"{self.folder}/access.log",
            "listen 8443": f"listen 127.0.0.1:{self.port}",
            **{f"web{number}:8000": f"127.0.0.1:{port}" for number, port in enumerate(ports, 1)},
            **(changes or {}),
        }.items():
            assert old in text, f"{NGINX_CONF} no longer has {old!r}."
            text = text.replace(old, new)
        (self.folder / "nginx.conf").write_text(text)
        self.trust = _certify(self.folder)

    def command(self):
        return [program("nginx"), "-e", "stderr", "-c", f"{self.folder}/nginx.conf", "-g", "daemon off;"]


def _certify(folder):
    """Make a certificate for 127.0.0.1, and return the context of a client that trusts it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, pem = x509.Name.from_rfc4514_string("CN=drill"), serialization.Encoding.PEM
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = draft.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
    (folder / "certificate.pem").write_bytes(certificate)
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return ssl.create_default_context(cadata=certificate.decode())
