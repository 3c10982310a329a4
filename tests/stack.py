"""A real `reach up` in a home of its own, driven as an operator would. It needs neither pytest nor Django.

with Stack() as stack:
    stack.run("apply", "reach.yaml")
    stack.start()
    httpx.get(f"{stack.url}/healthz")
"""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

REACH = [sys.executable, "-P", "-m", "reach_project"]
OUR_VARIABLES = ("REACH_", "OTEL_", "DATABASE_URL", "BROKER_URL", "EMAIL_URL", "DJANGO_SETTINGS_MODULE")
_given_ports = set()


def free_port():
    """One that can be bound again after a restart: it lies below those that outgoing connections are given."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in _given_ports:
                _given_ports.add(port)
                return port


def wait_for(condition, what, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}")
        time.sleep(0.05)
    return value


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class Stack:
    def __init__(self, home=None, env=None):
        self.folder = Path(tempfile.mkdtemp(prefix="reach-stack-")).resolve()
        self.home = Path(home or self.folder / "home")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(OUR_VARIABLES)}
        self.env = {**inherited, "REACH_HOME": str(self.home), **(env or {})}
        self.process = None
        self.url = None
        self.port = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def log(self):
        """All that the latest start has printed."""
        return (self.folder / "log").read_text()

    def run(self, *arguments, input="", check=True, env=None, timeout=120):
        """Run `reach ARGUMENTS` in this home, whether or not the stack is up."""
        done = subprocess.run(
            [*REACH, *map(str, arguments)],
            env={**self.env, **(env or {})},
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        said = done.stdout + done.stderr
        assert not (check and done.returncode), f"reach {arguments} ended with {done.returncode}:\n{said}"
        return done

    def start(self, *options, command="up", ready=r"is ready at (http://\S+)"):
        """Return once it prints `ready`, whose group is the URL. A second start takes the port of the first."""
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*REACH, command, "--port", str(self.port), *options],
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def announced():
            assert self.process.poll() is None, f"reach {command} ended:\n{self.log}"
            return re.search(ready, self.log)

        self.url = wait_for(announced, f"reach {command}", timeout=120)[1]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def stop(self):
        """Send SIGTERM and return the exit code."""
        if self.process is None:
            return None
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        """kill -9 the supervisor alone."""
        self.process.kill()
        self.process.wait()

    def processes(self):
        """Everything that the supervisor has started, the database included."""
        return alive(psutil.Process(self.process.pid).children(recursive=True))

    def children(self, name):
        """The live `web`, `worker` or `beat` processes."""
        found = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                if process.cmdline()[3:5] == ["reach_project", name]:
                    found.append(process)
        return found

    def postmaster(self):
        return psutil.Process(int((self.home / "postgres/data/postmaster.pid").read_text().split()[0]))

    def connect(self):
        """A connection to the embedded database, as the application's role."""
        from reach_project.server.postgres import NAME, PORT, Cluster

        password = (self.home / "keys/database").read_text().strip()
        host = str(Cluster(self.home).host)
        return psycopg.connect(host=host, port=PORT, dbname=NAME, user=NAME, password=password, autocommit=True)
