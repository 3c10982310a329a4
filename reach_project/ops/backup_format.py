"""The backup's file: a first line, an id, frames, and an empty frame for the end.

A frame is its length in four bytes, then compressed data, encrypted for its place in this one file. So nothing is
used before it is known to be ours, and a frame that was altered, moved or dropped shows.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import IO

from audit import crypto

FAMILY = b"Agent-Reach backup "
MAGIC = FAMILY + b"1\n"
ID_BYTES = 16
MAX_FRAME = 1 << 30  # PostgreSQL's own limit for a row.


class Refused(Exception):
    """Nothing was changed. The message names the cause and is safe to print."""


def write(file: IO[bytes], frames: Iterable[bytes]) -> None:
    name = os.urandom(ID_BYTES)
    file.write(MAGIC + name)
    for number, frame in enumerate(chain(frames, [b""])):
        encrypted = crypto.encrypt(zlib.compress(frame, 1), _context(name, number))
        file.write(len(encrypted).to_bytes(4))
        file.write(encrypted)


def read(file: IO[bytes]) -> Iterator[bytes]:
    """The frames. Only a reader that comes to their end has had the whole backup."""
    if (first := file.read(len(MAGIC))) != MAGIC:
        if first.startswith(FAMILY) and len(first) == len(MAGIC):
            raise Refused("The backup is in a newer format. Restore it with the version that made it.")
        raise Refused("The file is not a backup made by `reach backup`.")
    name = _exactly(file, ID_BYTES)
    for number in count():
        if (size := int.from_bytes(_exactly(file, 4))) > MAX_FRAME:
            raise _damaged(number)
        encrypted = _exactly(file, size)
        try:
            frame = zlib.decompress(crypto.decrypt(encrypted, _context(name, number)))
        except crypto.WrongKey:
            if number == 0 and encrypted and not encrypted.startswith(tuple(crypto.key_ids())):
                raise lacks_key(encrypted[:4].hex()) from None
            raise _damaged(number) from None
        if not frame:
            break
        yield frame
    if file.read(1):
        raise Refused("The backup is damaged: it goes on after its end.")


def lacks_key(key_id: str) -> Refused:
    return Refused(
        f"The backup needs the encryption key with the id {key_id}, which is not in REACH_ENCRYPTION_KEYS. "
        "Set the keys that the gateway had when the backup was made."
    )


def _context(name: bytes, number: int) -> str:
    return f"backup:{name.hex()}:{number}"


def _exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise Refused("The backup is cut off: the file ends before the backup does.")
    return data


def _damaged(number: int) -> Refused:
    return Refused(f"The backup is damaged: its part {number + 1} is not as it was written.")
