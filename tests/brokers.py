"""Real Redis and RabbitMQ for tests: on loopback, in folders of their own, as whoever runs the tests."""

import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.needs import require
from tests.stack import free_port

HOST = "127.0.0.1"
# Debian's command on PATH is a wrapper, which changes user and writes to the system's folders.
DEBIAN_RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"


@dataclass(frozen=True)
class Broker:
    port: int
    tls_port: int  # It listens there only if it was given a certificate.
    user: str
    password: str


@contextmanager
def serving(command, ports, folder, environment=None):
    """Runs a server until the block ends, and then ends all that it started."""
    log = Path(folder, f"{Path(command[0]).name}.log")
    with log.open("wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **streams)
    try:
        give_up = time.monotonic() + 150
        while not all(map(_listens, ports)):
            assert process.poll() is None and time.monotonic() < give_up, log.read_text()[-3000:]
            time.sleep(0.02)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def redis(folder, tls=None):
    """`tls` is the paths of a certificate and its key."""
    broker = Broker(free_port(), free_port(), "default", secrets.token_hex(12))
    options = {"bind": HOST, "port": broker.port, "requirepass": broker.password, "save": "", "dir": folder}
    if tls:
        options |= {"tls-port": broker.tls_port, "tls-cert-file": tls[0], "tls-key-file": tls[1]}
        options |= {"tls-auth-clients": "no"}
    arguments = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    with serving([require("redis-server"), *arguments], [broker.port], folder):
        yield broker


@contextmanager
def rabbitmq(folder, tls=None):
    """It takes several seconds to start. Its user may do anything, except use an exchange named `private`."""
    program = DEBIAN_RABBITMQ if os.path.exists(DEBIAN_RABBITMQ) else require("rabbitmq-server")
    *ports, mapper_port, node_port = [free_port() for _ in range(4)]
    broker = Broker(*ports, "reach", secrets.token_hex(12))
    settings = {
        "listeners.tcp.1": f"{HOST}:{broker.port}",
        "distribution.listener.interface": HOST,
        "default_user": broker.user,
        "default_pass": broker.password,
        "default_permissions.configure": ".*",
        "default_permissions.read": "^(?!private$).*",  # Some versions take these two for each other.
        "default_permissions.write": "^(?!private$).*",
        "disk_free_limit.absolute": "1MB",
    }
    if tls:
        settings |= {"listeners.ssl.1": f"{HOST}:{broker.tls_port}"}
        settings |= {"ssl_options.certfile": tls[0], "ssl_options.keyfile": tls[1]}
    Path(folder, "rabbitmq.conf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
    places = ["MNESIA_BASE", "LOG_BASE", "ENABLED_PLUGINS_FILE", "CONF_ENV_FILE", "ADVANCED_CONFIG_FILE"]
    environment = {f"RABBITMQ_{name}": f"{folder}/{name.lower()}" for name in places} | {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(mapper_port),
        "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
        "RABBITMQ_NODENAME": "reach@localhost",
        "RABBITMQ_DIST_PORT": str(node_port),
        "RABBITMQ_LOGS": "-",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false",
    }
    # Erlang would start its port mapper as a daemon that outlives the test. With the port taken, that one exits.
    with (
        serving([require("epmd")], [mapper_port], folder, environment),
        serving([program], [broker.port, *([broker.tls_port] if tls else [])], folder, environment),
    ):
        yield broker
