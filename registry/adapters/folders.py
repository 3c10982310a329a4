"""Reads a document and the files that it refers to, never leaving the folder that it came with."""

import os
from collections.abc import Callable
from pathlib import Path

from registry.adapters.base import BadConfig, Document, Limits

RefersTo = Callable[[str, bytes], set[str]]


class LeavesFolder(BadConfig):
    """A reference or a link leads above the folder from which the document's files are named."""


def collect(path: Path, limits: Limits, refers_to: RefersTo, suffixes: tuple[str, ...]) -> Document:
    """Files are named from the lowest folder that holds them all, which is `limits.document_root` at most.

    Outside the document's own folder, only files with these suffixes are read. One that is referred to but missing is
    left out, and costs only the operations that need it.
    """
    path = path.resolve()
    top = path.parent
    while True:
        try:
            return _collect_below(top, path, limits, refers_to, suffixes)
        except LeavesFolder:
            if not limits.document_root or limits.document_root.resolve() not in top.parents:
                raise
            top = top.parent


def _collect_below(top: Path, path: Path, limits: Limits, refers_to: RefersTo, suffixes: tuple[str, ...]) -> Document:
    entry = path.relative_to(top).as_posix()
    files: dict[str, bytes] = {}
    waiting, room = {entry}, limits.document_bytes
    while waiting:
        name = waiting.pop()
        try:
            real = (top / name).resolve()
            if not real.is_relative_to(top):
                raise LeavesFolder(f"{name} is a link that leaves the document's folder.")
            if name != entry:
                _check_readable(name, real, path.parent, limits, suffixes)
                if not real.is_file():
                    continue
            with real.open("rb") as file:
                files[name] = file.read(room + 1)
        except (OSError, RuntimeError) as exc:
            raise BadConfig(f"{name} cannot be read: {getattr(exc, 'strerror', 'its links form a loop')}.") from None
        room -= len(files[name])
        if room < 0:
            raise BadConfig(f"{path.name} is larger than the limit of {limits.document_bytes:,} bytes.")
        waiting |= refers_to(name, files[name]) - files.keys()
    return Document(entry, dict(sorted(files.items())))


def _check_readable(name: str, real: Path, own_folder: Path, limits: Limits, suffixes: tuple[str, ...]) -> None:
    """A vendor's document must not make the gateway store an operator's other files, such as `.env`."""
    steps = Path(os.path.relpath(real, own_folder)).parts
    if any(step.startswith(".") and step != ".." for step in steps):
        raise BadConfig(f"{name} is hidden, so a document cannot refer to it.")
    if real.is_relative_to(own_folder):
        return
    if real.suffix.lower() not in suffixes:
        raise BadConfig(f"{name} is outside the document's folder, where only {', '.join(suffixes)} files are read.")
    if (
        limits.home
        and real.is_relative_to(limits.home.resolve())
        and not own_folder.is_relative_to(limits.home.resolve())
    ):
        raise BadConfig(f"{name} is in the gateway's home, so a document cannot refer to it.")
