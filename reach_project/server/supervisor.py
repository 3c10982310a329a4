"""Runs child processes as one service: restarts one that dies, and stops them all together."""

import http.client
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from django.conf import settings
from django.db import connections

from reach_project.conf import environment
from reach_project.conf.home import StartError, last_address, lock, write_atomically
from reach_project.server import database, draining, web
from reach_project.server.processes import dies_with_parent
from reach_project.server.watchdog import Watchdog

logger = logging.getLogger(__name__)

SUPERVISED = "REACH_SUPERVISED"
TEND_SECONDS = 0.2
STEADY_SECONDS = 10
LONGEST_PAUSE_SECONDS = 10


def grace_seconds() -> float:
    """How long a child has between SIGTERM and SIGKILL: time to drain, then to record what it could not finish."""
    return float(settings.REACH_DRAIN_SECONDS + 5)


@dataclass
class Child:
    name: str
    command: Sequence[str]
    pass_fds: Sequence[int] = ()
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False)
    _waits: bool = field(default=False, init=False)
    _start_at: float = field(default=0, init=False)
    _pause: float = field(default=0, init=False)

    def load(self) -> None:
        """Start the process. It loads its code, and then waits for `tend`."""
        self._process = subprocess.Popen(
            self.command,
            env={**os.environ, SUPERVISED: "1"},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=2,
            pass_fds=self.pass_fds,
            start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops each child once.
            preexec_fn=dies_with_parent(signal.SIGTERM),
        )
        self._waits = True

    def tend(self, *, starting: bool) -> None:
        """Start the child if it is due. One that keeps dying gets longer and longer pauses."""
        now = time.monotonic()
        if self._process is None:
            if now < self._start_at:
                return
            self.load()
        assert self._process and self._process.stdin
        if self._waits:
            self._start_at, self._waits = now, False
            with suppress(BrokenPipeError):  # It has ended, which the next turn finds.
                self._process.stdin.write(b"\n")
        elif (code := self._process.poll()) is not None:
            self.reap()
            if starting and code > 0:
                raise StartError(f"The {self.name} process did not start; the lines above say why.")
            logger.warning("The %s process ended with code %s. Starting it again.", self.name, code)
            steady = now - self._start_at > STEADY_SECONDS
            self._pause = 0 if steady else min(self._pause * 2 or 0.1, LONGEST_PAUSE_SECONDS)
            self._start_at = now + self._pause

    def terminate(self) -> None:
        if self._process is not None:
            self._process.terminate()

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def reap(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None


def reach(*arguments: str) -> list[str]:
    """The command line that runs `reach` with this interpreter, whatever the working directory holds."""
    return [sys.executable, "-P", "-m", "reach_project", *arguments]


def web_children(listener: socket.socket, count: int) -> list[Child]:
    """They share the supervisor's socket, so a request that comes while one restarts waits and is not refused."""
    return [Child("web", reach("web", "--fd", str(listener.fileno())), [listener.fileno()]) for _ in range(count)]


def announce(listener: socket.socket) -> None:
    """Unless REACH_PUBLIC_URL is set, the address just bound is the public one, here and in later processes."""
    address = web.local_address(listener)
    if not environment.text("REACH_PUBLIC_URL"):
        os.environ["REACH_PUBLIC_URL"] = settings.REACH_PUBLIC_URL = address
        settings.ALLOWED_HOSTS.append(address.removeprefix("http://").rpartition(":")[0])


def run_everything(
    host: str, port: int, workers: int, *, on_ready: Callable[[str], None], prepare: Callable[[], None] = lambda: None
) -> None:
    """Run the database, web, worker and beat in REACH_HOME until a signal stops them.

    `prepare` runs once the tables are current, before any child runs. `on_ready` gets the local URL once the web
    server answers; it runs in a thread, so it may wait, and an error in it stops everything.
    """
    home = settings.REACH_HOME
    with lock(home / "up.lock", wait=False) as alone:
        if not alone:
            raise StartError(f"Agent-Reach is already running in {home}, at {last_address(home)}.")
        with web.listen(host, port) as listener, ExitStack() as stack:
            announce(listener)
            children = web_children(listener, workers)
            for child in children:
                child.load()  # Meanwhile, the database is created and migrated.
                stack.callback(child.reap)
            watchdog = stack.enter_context(database.opened())
            write_atomically(home / "address", settings.REACH_PUBLIC_URL)
            database.prepare(upgrade=True)
            prepare()
            children += [Child("worker", reach("worker")), Child("beat", reach("beat"))]
            supervise(children, listener, watchdog=watchdog, on_ready=on_ready, alone=True)


def supervise(
    children: Sequence[Child],
    listener: socket.socket,
    *,
    on_ready: Callable[[str], None],
    watchdog: Watchdog | None = None,
    alone: bool = False,
) -> None:
    """Unless this node runs `alone`, a stop first turns new connections away, so that other nodes take them."""
    address = web.local_address(listener)
    answering = threading.Event()
    greeted: Future[None] = Future()

    def greet() -> None:
        try:
            _wait_for_an_answer(address)
            answering.set()
            on_ready(address)
        except Exception as error:
            greeted.set_exception(error)
        finally:
            connections.close_all()

    connections.close_all()
    with _stop_signals() as received:
        try:
            for child in children:
                child.tend(starting=True)
            threading.Thread(target=greet, daemon=True).start()
            while not received:
                if watchdog is not None:
                    watchdog.revive()
                for child in children:
                    child.tend(starting=not answering.is_set())
                if greeted.done():
                    greeted.result()
                time.sleep(TEND_SECONDS)
            if not alone:
                draining.stop_taking_connections(listener)
        finally:
            listener.close()
            for child in children:
                child.terminate()
            deadline = time.monotonic() + grace_seconds()
            while any(child.is_running() for child in children) and time.monotonic() < deadline:
                if received.count(signal.SIGINT) > 1:
                    break
                time.sleep(0.02)
            for child in children:
                child.reap()


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    received: list[int] = []
    # Under nohup, SIGHUP is ignored and must stay ignored.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGTERM, signal.SIGINT, *hangup)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait_for_an_answer(address: str) -> None:
    while True:
        connection = http.client.HTTPConnection(address.removeprefix("http://"))
        with suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/healthz", headers={"Host": "localhost", "Connection": "close"})
            connection.getresponse().read()
            return
        time.sleep(0.1)
