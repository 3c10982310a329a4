"""Reads a document and the files that it refers to, never leaving its folder."""

from collections.abc import Callable
from pathlib import Path

from registry.adapters.base import BadConfig, Document, Limits


def collect(path: Path, limits: Limits, refers_to: Callable[[str, bytes], set[str]]) -> Document:
    """A file that is referred to but missing is left out, and costs only the operations that need it."""
    path = path.resolve()
    files: dict[str, bytes] = {}
    waiting, room = {path.name}, limits.document_bytes
    while waiting:
        name = waiting.pop()
        try:
            real = (path.parent / name).resolve()
            if not real.is_relative_to(path.parent):
                raise BadConfig(f"{name} is a link that leaves the document's folder.")
            if files and not real.is_file():
                continue
            with real.open("rb") as file:
                files[name] = file.read(room + 1)
        except (OSError, RuntimeError) as exc:
            raise BadConfig(f"{name} cannot be read: {getattr(exc, 'strerror', 'its links form a loop')}.") from None
        room -= len(files[name])
        if room < 0:
            raise BadConfig(f"{path.name} is larger than the limit of {limits.document_bytes:,} bytes.")
        waiting |= refers_to(name, files[name]) - files.keys()
    return Document(path.name, dict(sorted(files.items())))
