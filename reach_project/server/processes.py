"""Ties the life of a child process to its parent's, so that a kill -9 leaves no orphan."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

PR_SET_PDEATHSIG = 1


def dies_with_parent(signal_number: int) -> Callable[[], None] | None:
    """A `preexec_fn` that has Linux signal the child once the thread that started it is gone."""
    if sys.platform != "linux":
        return None
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def arm() -> None:
        prctl(PR_SET_PDEATHSIG, int(signal_number))
        if os.getppid() != parent:
            os._exit(1)

    return arm


def follow_parent(grace_seconds: float) -> None:
    """In a child whose input is a pipe from its parent: wait for a byte, which says to begin.

    Once the parent is gone, drain, and exit even if that hangs.
    """
    if not os.read(0, 1):
        sys.exit(1)

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace_seconds)
        os._exit(1)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
