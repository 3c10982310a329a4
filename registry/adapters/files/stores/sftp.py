"""SFTP. It uses no agent, key file or known_hosts of the gateway's own account."""

import io
import logging
import posixpath
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.sftp import CMD_CLOSE, CMD_OPENDIR, CMD_READDIR

from registry.adapters.base import Business, Fault, Permanent
from registry.adapters.files.paths import Parts
from registry.adapters.files.stores.base import DENIED, LOGIN_REFUSED, NO_ROOT, Entry, Mark, Missing
from registry.adapters.files.stores.remote import Refused, RemoteStore

# They log paths, and a traceback for each lost connection.
for _name in ("paramiko", "fsspec"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class _Pinned(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    """fsspec's default trusts any key."""

    def __init__(self, host_key: str) -> None:
        self._kind, self._key = host_key.split()

    def transport(self, connection: socket.socket, **options: Any) -> paramiko.Transport:
        """A server has several keys, so ask for the kind that we know."""
        transport = paramiko.Transport(connection, **options)
        kinds = ("rsa-sha2-512", "rsa-sha2-256") if self._kind == "ssh-rsa" else (self._kind,)
        transport.get_security_options().key_types = kinds
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.get_base64() != self._key:
            raise Permanent("The server's key is not the connector's `host_key`, so no credentials were sent.")


class SftpStore(RemoteStore):
    breaks = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)

    def connect(self) -> None:
        config, pinned = self.config, _Pinned(self.config.host_key)
        try:
            self.fs = SFTPFileSystem(
                self.root.host,
                username=self.root.user,
                password=config.password and self.secrets[config.password.secret],
                pkey=config.private_key and _private_key(self.secrets[config.private_key.secret]),
                sock=self.dial_root(22),
                host_key_policy=pinned,
                transport_factory=pinned.transport,
                allow_agent=False,
                look_for_keys=False,
                skip_instance_cache=True,
            )
        except paramiko.ssh_exception.IncompatiblePeer:
            raise Permanent("The server has no key of the type of `host_key`, or no cipher in common.") from None
        except paramiko.AuthenticationException:
            self.left()  # An interruption comes as the same exception.
            raise Permanent(LOGIN_REFUSED) from None
        self.check()

    def refusal(self, error: Exception) -> Fault | None:
        # paramiko raises the same `OSError` for a refusal as for a closed channel.
        if not isinstance(error, OSError) or isinstance(error, TimeoutError) or self.fs.ftp.sock.closed:
            return None
        words = DENIED if isinstance(error, PermissionError) else "The store refused this."
        return super().refusal(error) or Refused(words)

    def check(self) -> None:
        try:
            with self.asking():
                self.base = self.fs.ftp.normalize(self.root.base or ".")
                if self.look(self.base).type != "folder":
                    raise Missing
        except Business:
            raise Permanent(NO_ROOT) from None

    def look(self, place: str) -> Entry:
        # fsspec's `info` follows links, and calls a pipe a file.
        return _entry(posixpath.basename(place), self.fs.ftp.lstat(place))

    def page(self, folder: Parts, mark: Mark, limit: int) -> tuple[list[Entry], Mark | None]:
        with self.asking(), self._listing(self.walk(folder)) as stream:
            found, following = self.select(stream, mark, limit, batched=True)
        self.walk(folder)
        return [_entry(*each) for each in found], following

    def copy_mode(self, source: str, target: str) -> None:
        with suppress(Refused), self.asking():  # Servers in front of object stores have no modes.
            self.fs.ftp.chmod(target, self.fs.ftp.lstat(source).st_mode & 0o777)

    def rename(self, upload: str, place: str, *, replace: bool) -> None:
        # fsspec's `mv` always replaces. The protocol's plain rename fails if the name has been taken.
        (self.fs.mv if replace else self.fs.ftp.rename)(upload, place)

    @contextmanager
    def _listing(self, place: str) -> Iterator[Iterator[tuple[str, paramiko.SFTPAttributes]]]:
        """fsspec holds a whole folder in memory. paramiko cannot stop halfway, or pass a name that is not UTF-8."""
        request = self.fs.ftp._request

        def entries() -> Iterator[tuple[str, paramiko.SFTPAttributes]]:
            while True:
                try:
                    reply = request(CMD_READDIR, handle)[1]
                except EOFError:
                    return
                for _ in range(reply.get_int()):
                    name, _long = reply.get_string().decode(errors="surrogateescape"), reply.get_string()
                    yield name, paramiko.SFTPAttributes._from_msg(reply)

        handle = request(CMD_OPENDIR, place)[1].get_binary()
        yield entries()
        request(CMD_CLOSE, handle)


def _entry(name: str, found: paramiko.SFTPAttributes) -> Entry:
    return Entry.of_mode(name, found.st_mode or 0, found.st_size, found.st_mtime)


def _private_key(text: str) -> paramiko.PKey:
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(text))
    raise Permanent("The connector's private key must be an Ed25519, ECDSA or RSA key without a passphrase.")
