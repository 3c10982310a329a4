"""Keeps a home's database running for exactly as long as some process uses it.

Each user holds a shared lock on one file. The first starts the watchdog, a separate process, which restarts the server
when it dies and stops it when that lock has no holder left. So commands and `reach up` can overlap in any order,
and a kill -9 of any of them leaves nothing running.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from reach_project.conf.home import StartError, is_free, lock
from reach_project.server.postgres import Cluster

USERS, WATCHDOG = "postgres-users.lock", "postgres-keeper.lock"
WATCH_SECONDS = 0.25
START_SECONDS = 600  # Recovery after a crash can take minutes.
STOP_SECONDS = 40


class Watchdog:
    """A user's handle on the watchdog, whichever process started it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._started: subprocess.Popen[bytes] | None = None

    def is_running(self) -> bool:
        return not is_free(self._cluster.home / WATCHDOG, shared=True)

    def revive(self) -> None:
        if (self._started is None or self._started.poll() is not None) and not self.is_running():
            with open(os.open(self._cluster.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as log:
                command = [sys.executable, "-P", "-m", __name__, str(self._cluster.home)]
                self._started = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )

    def wait_until_ready(self, seconds: float = START_SECONDS) -> None:
        """On a full disk, the watchdog starts the server again and again, and it never gets ready."""
        give_up = time.monotonic() + seconds
        while not (self.is_running() and self._cluster.is_ready()):
            if time.monotonic() > give_up or (self._started is not None and self._started.poll()):
                raise self._cluster.failure()
            self.revive()
            time.sleep(0.02)

    def wait_until_stopped_or_used(self) -> None:
        users, give_up = self._cluster.home / USERS, time.monotonic() + STOP_SECONDS
        while self.is_running() and time.monotonic() < give_up:
            # A stopping watchdog holds this lock exclusively, so a shared holder is a process using the database.
            if not is_free(users) and is_free(users, shared=True):
                return
            time.sleep(0.02)
        if self._started is not None:
            self._started.poll()


@contextmanager
def running(home: Path, password: str, seconds: float = START_SECONDS) -> Iterator[Watchdog]:
    """The database accepts connections inside the block. The last user to leave waits until it has stopped."""
    cluster = Cluster(home)
    watchdog = Watchdog(cluster)
    try:
        with lock(home / USERS, shared=True):
            with lock(home / "postgres-create.lock"):
                if not cluster.exists():
                    cluster.create(password)
            watchdog.wait_until_ready(seconds)
            cluster.link_host()
            yield watchdog
    finally:
        if home.is_dir():
            watchdog.wait_until_stopped_or_used()


def watch(home: Path) -> None:
    cluster = Cluster(home)
    # `last` outlives the watchdog's lock: a new user waits until this watchdog is gone, then starts another.
    with ExitStack() as last, lock(home / WATCHDOG, wait=False) as chosen:
        if not chosen:
            return
        cluster.start()
        unused = threading.Event()

        def wait_for_the_last_user() -> None:
            last.enter_context(lock(home / USERS))
            unused.set()

        threading.Thread(target=wait_for_the_last_user, daemon=True).start()
        while cluster.exists() and not unused.wait(WATCH_SECONDS):
            if cluster.process is not None and cluster.process.poll() is not None:
                try:
                    cluster.start()
                except StartError:
                    time.sleep(1)  # The cause, a full disk say, is in the log and may pass.
        cluster.stop()


if __name__ == "__main__":
    try:
        watch(Path(sys.argv[1]))
    except StartError:
        sys.exit(1)
