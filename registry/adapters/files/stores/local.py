"""A folder on the gateway's own machine. Each step is opened from the one before, and none follows a link."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from registry.adapters import local
from registry.adapters.base import BadConfig, Business, Permanent
from registry.adapters.files import paths
from registry.adapters.files.paths import Parts
from registry.adapters.files.stores.base import (
    DENIED,
    EXISTS,
    LINK,
    NO_ROOT,
    NOT_A_FOLDER,
    Commit,
    Entry,
    Mark,
    Missing,
    Store,
)

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSAGE = _FOLDER | getattr(os, "O_PATH", 0)  # Passing through a folder takes no right to list it.
_REFUSALS = {
    errno.ELOOP: LINK,
    errno.ENOTDIR: NOT_A_FOLDER,
    errno.EEXIST: EXISTS,
    errno.EISDIR: "This is a folder.",
    errno.ENAMETOOLONG: "The name is too long.",
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS, errno.EOPNOTSUPP), DENIED),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "The store is full."),
}


class LocalStore(Store):
    def ready(self) -> None:
        """Nothing is kept between calls, so each one finds the root anew."""

    def close(self) -> None:
        pass

    def check(self) -> None:
        os.close(self._base())

    def page(self, folder: Parts, mark: Mark, limit: int) -> tuple[list[Entry], Mark | None]:
        entries = []
        with self._inside(folder) as here, os.scandir(here) as scan:
            found, following = self.select(((each.name, None) for each in scan), mark, limit, batched=False)
            for name, _ in found:
                with suppress(FileNotFoundError):
                    entries.append(_entry(name, os.lstat(name, dir_fd=here)))
        return entries, following

    def stat(self, path: Parts) -> Entry:
        with self._inside(path[:-1]) as here:
            return _entry(path[-1], os.lstat(path[-1], dir_fd=here))

    def read(self, path: Parts, offset: int, length: int) -> tuple[Entry, bytes]:
        with self._inside(path[:-1]) as here:
            # Merely opening a device can act on it. The flags and the second look cover a swap after this one.
            _entry(path[-1], os.lstat(path[-1], dir_fd=here)).file()
            file = os.open(path[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=here)
            try:
                return _entry(path[-1], os.fstat(file)).file(), os.pread(file, length, offset)
            finally:
                os.close(file)

    def write(self, path: Parts, content: bytes, old: Entry | None, commit: Commit) -> None:
        upload = paths.temporary()
        with self._inside(path[:-1], create=True) as here:
            mode = os.lstat(path[-1], dir_fd=here).st_mode & 0o777 if old else 0o666
            created = os.open(upload, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW, mode, dir_fd=here)
            try:
                with open(created, "wb") as file:
                    if old:
                        os.fchmod(created, mode)
                    file.write(content)
                    file.flush()
                    os.fsync(created)
                commit()
                if old:
                    os.replace(upload, path[-1], src_dir_fd=here, dst_dir_fd=here)
                else:  # Unlike a rename, this fails if the name has been taken.
                    os.link(upload, path[-1], src_dir_fd=here, dst_dir_fd=here, follow_symlinks=False)
            finally:
                with suppress(OSError):
                    os.unlink(upload, dir_fd=here)
            _sync(here)

    def delete(self, path: Parts, old: Entry, commit: Commit) -> None:
        with self._inside(path[:-1]) as here:
            commit()
            os.unlink(path[-1], dir_fd=here)
            _sync(here)

    def _base(self) -> int:
        try:
            real = local.allowed(self.root.base, self.limits)
            return _descend(os.open("/", _PASSAGE), real.parts[1:], create=False)
        except BadConfig as bad:
            raise Permanent(str(bad)) from None
        except (OSError, RuntimeError, Business):  # A loop of links is a `RuntimeError`.
            raise Permanent(NO_ROOT) from None

    @contextmanager
    def _inside(self, folder: Parts, *, create: bool = False) -> Iterator[int]:
        try:
            here = _descend(self._base(), (*folder, "."), create=create)
            try:
                yield here
            finally:
                os.close(here)
        except FileNotFoundError:
            raise Missing from None
        except OSError as error:
            if error.errno in _REFUSALS:
                raise Business(_REFUSALS[error.errno]) from None
            raise


def _descend(here: int, names: Parts, *, create: bool) -> int:
    """Closes `here`. A last step of `.` opens the folder for reading."""
    for name in names:
        try:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=here)
            below = os.open(name, _FOLDER if name == "." else _PASSAGE, dir_fd=here)
        except NotADirectoryError:
            raise Business(LINK if stat.S_ISLNK(os.lstat(name, dir_fd=here).st_mode) else NOT_A_FOLDER) from None
        finally:
            os.close(here)
        here = below
    return here


def _sync(folder: int) -> None:
    # The change is made, so a failure here must not read as a refusal.
    with suppress(OSError):
        os.fsync(folder)


def _entry(name: str, found: os.stat_result) -> Entry:
    return Entry.of_mode(name, found.st_mode, found.st_size, found.st_mtime, f"{found.st_ino}:{found.st_ctime_ns}")
