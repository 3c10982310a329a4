"""FTP, plain or with explicit TLS. Data connections go only to the address of the control connection."""

import ftplib
import posixpath
import re
import socket
import ssl
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem

from registry.adapters.base import JSON, Fault, Permanent
from registry.adapters.files.paths import Parts
from registry.adapters.files.stores.base import LOGIN_REFUSED, NO_ROOT, Entry, Mark, Missing
from registry.adapters.files.stores.remote import Refused, RemoteStore
from registry.adapters.http.tls import build_context

_TYPES = {"file": "file", "dir": "folder"}
_AFTER_THE_DATE = re.compile(r" (?:\d\d?:\d\d|\w{3} +\d\d? +\d{4}) +(.+)")


class _Client(ftplib.FTP):
    sock: socket.socket

    def __init__(self, connection: socket.socket, dial: Callable[[str, int], socket.socket]) -> None:
        super().__init__()
        self._dial = dial
        self.attach(connection)

    def attach(self, connection: socket.socket) -> None:
        if self.file:
            self.file.close()
        self.sock, self.af = connection, connection.family
        self.file = connection.makefile("r", encoding="utf-8", errors="replace")

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, None]:
        port = self.makepasv()[1]
        if not 1024 <= port <= 65535:
            raise Permanent("The server asked for a data connection to a reserved port.")
        data, control = self._dial(self.sock.getpeername()[0], port), self.sock
        try:
            if rest:
                self.sendcmd(f"REST {rest}")
            if not self.sendcmd(cmd).startswith("1"):
                raise ftplib.error_reply
            if isinstance(control, ssl.SSLSocket):
                # Most servers take only the control connection's session, as proof that it is the same client.
                data = control.context.wrap_socket(
                    data, server_hostname=control.server_hostname, session=control.session
                )
        except BaseException:
            data.close()
            raise
        return data, None


class _Files(FTPFileSystem):  # type: ignore[misc]
    def __init__(self, client: _Client) -> None:
        self.ftp = client
        super().__init__("")

    def _connect(self) -> None:
        """It is given its connection, since fsspec's own would trust any certificate."""

    def info(self, path: str, **_: Any) -> JSON:
        """fsspec's own lists the whole folder, and remembers it."""
        try:
            size = self.ftp.size(path)
        except ftplib.error_perm:
            with _refusal(Missing()):
                self.ftp.cwd(path)
            return {"type": "folder", "size": None, "modified": None}
        modified = None
        with suppress(ftplib.error_perm):
            modified = _time(self.ftp.sendcmd(f"MDTM {path}")[4:])
        return {"type": "file", "size": size, "modified": modified}


class FtpStore(RemoteStore):
    breaks = (OSError, EOFError, ftplib.Error)

    def connect(self) -> None:
        password = self.secrets[self.config.password.secret] if self.config.password else ""
        if "\r" in password or "\n" in password:
            raise Permanent("The connector's password holds a line break.")
        self.fs = _Files(ftp := _Client(self.dial_root(21), self.dial))
        ftp.getresp()
        if secure := self.root.kind == "ftps":
            tls = build_context(self.config.tls, self.secrets) or ssl.create_default_context()
            with _refusal(Permanent("The server does not offer TLS, so no credentials were sent.")):
                ftp.voidcmd("AUTH TLS")
            ftp.attach(tls.wrap_socket(ftp.sock, server_hostname=self.root.host))
        with _refusal(Permanent(LOGIN_REFUSED)):
            ftp.login(self.root.user, password)
        for command in ("PBSZ 0", "PROT P", "TYPE I") if secure else ("TYPE I",):
            ftp.voidcmd(command)
        with _refusal(Permanent(NO_ROOT)):
            if self.root.base:
                ftp.cwd(self.root.base)
            self.base = ftp.pwd()

    def refusal(self, error: Exception) -> Fault | None:
        refused = isinstance(error, ftplib.error_perm)
        return Refused(f"The store refused this (FTP {str(error)[:3]}).") if refused else None

    def check(self) -> None:
        with _refusal(Permanent(NO_ROOT)):
            self.fs.ftp.cwd(self.base)

    def look(self, place: str) -> Entry:
        folder, name = posixpath.split(place)
        return Entry(name, "link") if self._links(folder, [name]) else Entry(name, **self.fs.info(place))

    def page(self, folder: Parts, mark: Mark, limit: int) -> tuple[list[Entry], Mark | None]:
        place, entries = self.walk(folder), []
        with self.asking():
            try:
                with self._lines(place, "MLSD") as lines:
                    found, following = self.select(_with_attributes(lines), mark, limit, batched=True)
            except ftplib.error_perm:  # vsftpd and IIS give only names.
                with self._lines(place, "NLST") as lines:
                    names = ((posixpath.basename(line), "") for line in lines)
                    found, following = self.select(names, mark, limit, batched=True)
            links = self._links(place, [name for name, _ in found])
            for name, attributes in found:
                if name in links:
                    entries.append(Entry(name, "link"))
                    continue
                with suppress(Missing):
                    entries.append(
                        _entry(name, attributes) if attributes else Entry(name, **self.fs.info(f"{place}/{name}"))
                    )
        self.walk(folder)
        return entries, following

    def fetch(self, place: str, start: int, end: int) -> bytes:
        """fsspec ends a range with ABOR, and then waits for a second reply that many servers never send."""
        content = bytearray()
        with self._transfer(f"RETR {place}", start) as data:
            while len(content) < end - start and self.left() and (chunk := data.recv(end - start - len(content))):
                content += chunk
        self._finish(whole=len(content) < end - start)
        return bytes(content)

    def _links(self, folder: str, names: Collection[str]) -> set[str]:
        """Which of these names are links. Only LIST tells: every other command follows them."""
        # A server may ignore case, and a listing cannot show leading spaces.
        asked, found = {name.lstrip().casefold() for name in names}, set()
        with self._lines(folder, "LIST -a") as lines:
            for line in lines:
                if self.left() and line.startswith("l"):
                    if not (named := _AFTER_THE_DATE.search(line)):
                        raise Permanent("The server lists links in a form that is not understood.")
                    pieces = named[1].casefold().split(" -> ")  # The name itself may hold an arrow.
                    found |= asked & {" -> ".join(pieces[:count]) for count in range(1, len(pieces) + 1)}
        return {name for name in names if name.lstrip().casefold() in found}

    @contextmanager
    def _lines(self, folder: str, command: str) -> Iterator[Iterator[str]]:
        """A listing as it arrives. fsspec's holds a whole folder in memory."""
        with _refusal(Missing()):
            self.fs.ftp.cwd(folder)  # As an argument, the path would be taken for a pattern.
        with self._transfer(command) as data, data.makefile("rb") as file:
            lines = iter(lambda: file.readline(8192), b"")
            yield (line.decode(errors="surrogateescape").rstrip("\r\n") for line in lines)
            whole = not file.read(1)
        self._finish(whole=whole)

    def _transfer(self, command: str, offset: int = 0) -> closing[socket.socket]:
        return closing(self.fs.ftp.transfercmd(command, offset))

    def _finish(self, *, whole: bool) -> None:
        try:
            self.fs.ftp.voidresp()
        except self.breaks:
            if whole:
                raise
            self.ready()  # We hung up early. Some servers complain of that, and some hang up too.


@contextmanager
def _refusal(fault: Exception) -> Iterator[None]:
    try:
        yield
    except ftplib.error_perm:
        raise fault from None


def _with_attributes(lines: Iterator[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        attributes, _, name = line.partition(" ")
        if not re.search("type=[cp]dir;", attributes, re.IGNORECASE):
            yield posixpath.basename(name), attributes


def _entry(name: str, listed: str) -> Entry:
    attributes = dict(each.partition("=")[::2] for each in listed.lower().split(";"))
    kind, size = _TYPES.get(attributes.get("type", ""), "other"), attributes.get("size", "")
    return Entry(
        name, kind, int(size) if kind == "file" and size.isdecimal() else None, _time(attributes.get("modify", ""))
    )


def _time(text: str) -> datetime | None:
    try:
        return datetime.strptime(text[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    except ValueError:
        return None
