"""What the stores behind fsspec share. fsspec follows links and waits without end, so both are dealt with here."""

import posixpath
import socket
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from registry.adapters.base import Business, Fault, Permanent
from registry.adapters.files import paths
from registry.adapters.files.paths import Parts
from registry.adapters.files.stores.base import CHUNK, EXISTS, LINK, NOT_A_FOLDER, Commit, Entry, Missing, Store
from registry.adapters.http.addresses import is_forbidden
from registry.adapters.pools import shut_down

IDLE_SECONDS = 60  # Firewalls forget a quiet connection without telling either end.


class Refused(Business):
    """The server's own no. Its words may hold the root's path, so they are not passed on."""


class RemoteStore(Store):
    fs: Any = None  # An fsspec file system that no other store shares.
    base: str
    _watched: socket.socket | None = None
    _used = 0.0

    @abstractmethod
    def connect(self) -> None:
        """Set `fs` and `base`."""

    @abstractmethod
    def look(self, place: str) -> Entry:
        """What is there, without following a link."""

    def refusal(self, error: Exception) -> Fault | None:
        """What this error means, unless it is a lost connection."""
        return Missing() if isinstance(error, FileNotFoundError) else None

    @contextmanager
    def asking(self) -> Iterator[None]:
        try:
            yield
        except self.breaks as error:
            raise self.refusal(error) or error from None

    def ready(self) -> None:
        idle, self._used = time.monotonic() - self._used, time.monotonic()
        if self.fs and idle < IDLE_SECONDS:
            with suppress(*self.breaks):
                return self.ping()
        self.close()
        return self.connect()

    def ping(self) -> None:
        self.check()

    def interrupt(self) -> None:
        super().interrupt()
        shut_down(self._watched)

    def close(self) -> None:
        watched, self._watched, self.fs = self._watched, None, None
        if watched:
            shut_down(watched)
            watched.close()

    def stat(self, path: Parts) -> Entry:
        with self.asking():
            return self.look(self.place(path))

    def read(self, path: Parts, offset: int, length: int) -> tuple[Entry, bytes]:
        entry = self.stat(path).file()
        if (length := min(length, (entry.size or 0) - offset)) <= 0:
            return entry, b""
        with self.asking():
            content = self.fetch(posixpath.join(self.base, *path), offset, offset + length)
        self.stat(path).file()  # No remote protocol can open without following links, so look again.
        return entry, content

    def fetch(self, place: str, start: int, end: int) -> bytes:
        content: bytes = self.fs.cat_file(place, start=start, end=end)
        return content

    def write(self, path: Parts, content: bytes, old: Entry | None, commit: Commit) -> None:
        """fsspec's own transactions upload to /tmp, from where a rename is not atomic."""
        folder = self.walk(path[:-1], create=True)
        place, upload = posixpath.join(folder, path[-1]), posixpath.join(folder, paths.temporary())
        try:
            with self.asking():
                with self.fs.open(upload, "wb", block_size=len(content) + CHUNK) as file:  # All in one transfer.
                    if old:
                        self.copy_mode(place, upload)
                    file.write(content)
                if self.fs.size(upload) != len(content):
                    raise Refused("The store did not take the whole file.")
                commit()
                self.rename(upload, place, replace=old is not None)
        except Business as refusal:
            with suppress(*self.breaks):
                self.fs.rm_file(upload)
            if isinstance(refusal, Refused) and not old and self.find(path):
                raise Business(EXISTS) from None
            raise

    def copy_mode(self, source: str, target: str) -> None:
        """Where the protocol has modes."""

    def rename(self, upload: str, place: str, *, replace: bool) -> None:
        self.fs.mv(upload, place)

    def delete(self, path: Parts, old: Entry, commit: Commit) -> None:
        commit()  # It looks at the whole path again.
        with self.asking():
            self.fs.rm_file(posixpath.join(self.base, *path))

    def place(self, path: Parts) -> str:
        return posixpath.join(self.walk(path[:-1]), path[-1])

    def walk(self, folder: Parts, *, create: bool = False) -> str:
        """The folder's path on the server, if no part of it is a link."""
        place = self.base
        for name in folder:
            place = posixpath.join(place, name)
            if create:
                with suppress(Business), self.asking():  # It is there already, or the look below says that it is not.
                    self.fs.mkdir(place, create_parents=False)
            with self.asking():
                kind = self.look(place).type
            if kind != "folder":
                raise Business(LINK if kind == "link" else NOT_A_FOLDER)
        return place

    def dial(self, host: str, port: int) -> socket.socket:
        """Checks the very addresses that it connects to, so a name cannot change in between."""
        found = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        addresses = [address for address in found if not is_forbidden(address)]
        if not addresses:
            raise Permanent("The store's name leads to a link-local or cloud metadata address.")
        while True:
            try:
                connection = socket.create_connection((addresses.pop(0), port), self.left())
            except OSError:
                if not addresses:
                    raise
            else:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return connection

    def dial_root(self, default_port: int) -> socket.socket:
        """The connection that lasts. It has no timeout of its own: `interrupt` ends any wait on it."""
        connection = self.dial(self.root.host, self.root.port or default_port)
        connection.settimeout(None)
        self._watched = connection.dup()  # A copy, since TLS takes the original over.
        self.left()
        return connection
