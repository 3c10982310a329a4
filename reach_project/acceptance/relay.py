"""A TCP relay on loopback that causes network faults without knowing the protocol."""

import selectors
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

HOST = "127.0.0.1"
_POLL = 0.01


@contextmanager
def dead_port() -> Iterator[int]:
    """A port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as taken:
        taken.bind((HOST, 0))
        yield taken.getsockname()[1]


class Relay:
    """Passes bytes between an adapter and the system at `port`, until it is told to fail."""

    def __init__(self, port: int) -> None:
        self.silent = False  # New connections are taken, and nothing passes.
        self.struck = threading.Event()  # A reply has been lost.
        self.clients: set[socket.socket] = set()  # Connections that the adapter has not closed.
        self._system, self._stopping = (HOST, port), False
        self._acted: Callable[[], bool] | None = None
        self._hang_up = False
        self._listener = socket.create_server((HOST, 0))
        self._listener.settimeout(_POLL)
        self.port: int = self._listener.getsockname()[1]
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._threads[0].start()

    def lose_reply(self, acted: Callable[[], bool], then: Literal["hang up", "hang"]) -> None:
        """Lose the first reply that comes once the system has acted. Handshakes pass, and so would a second try."""
        self._acted, self._hang_up = acted, then == "hang up"

    def close(self) -> None:
        self._stopping = True
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _accept(self) -> None:
        while not self._stopping:
            with suppress(TimeoutError):
                client, _ = self._listener.accept()
                self.clients.add(client)
                self._threads.append(threading.Thread(target=self._serve, args=[client], daemon=True))
                self._threads[-1].start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not self.silent:
                with socket.create_connection(self._system) as system:
                    system.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._pass(client, system)
            # Our end stays open for reading, which is how we learn whether the adapter closes its own.
            client.settimeout(_POLL)
            while not self._stopping:
                with suppress(TimeoutError):
                    if not client.recv(65536):
                        break
        self.clients.discard(client)

    def _pass(self, client: socket.socket, system: socket.socket) -> None:
        with selectors.DefaultSelector() as ready:
            ready.register(client, selectors.EVENT_READ)
            ready.register(system, selectors.EVENT_READ)
            while not self._stopping:
                for key, _ in ready.select(_POLL):
                    source, sink = (client, system) if key.fileobj is client else (system, client)
                    data = source.recv(65536)
                    if source is system and self._acted and self._acted():
                        self._acted = None
                        self.struck.set()
                        return client.shutdown(socket.SHUT_WR) if self._hang_up else None
                    if not data:
                        return sink.shutdown(socket.SHUT_WR)
                    sink.sendall(data)
        return None
