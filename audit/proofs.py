"""Hashes and signatures, as docs/auditors/audit-format.md describes them. Nothing here imports Django."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from audit import exactjson

Statement = dict[str, Any]
Keys = Sequence[Ed25519PublicKey]

NO_CHECKPOINT = "0" * 64
_DOMAIN = b"agent-reach audit 1\n"


def leaf(line: bytes) -> bytes:
    return hashlib.sha256(b"\0" + line).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def split(leaves: bytes) -> list[bytes]:
    return [bytes(leaves[start : start + 32]) for start in range(0, len(leaves), 32)]


class Tree:
    """The Merkle tree of RFC 6962."""

    def __init__(self, leaves: list[bytes]) -> None:
        self._levels: list[list[str]] = []
        while len(leaves) > 1:
            self._levels.append([node.hex() for node in leaves])
            unpaired = leaves[-1:] if len(leaves) % 2 else []
            leaves = [*map(_node, leaves[::2], leaves[1::2]), *unpaired]
        self.root = b"".join(leaves).hex()

    def path(self, index: int) -> list[str]:
        siblings = ((level, (index >> height) ^ 1) for height, level in enumerate(self._levels))
        return [level[sibling] for level, sibling in siblings if sibling < len(level)]


def root_from(node: bytes, index: int, size: int, path: Iterable[str]) -> str:
    """The root that a leaf and its path lead to. Raises ValueError if the path has the wrong length."""
    sides = []
    while size > 1:
        if index ^ 1 < size:
            sides.append(index % 2)
        index, size = index // 2, (size + 1) // 2
    for on_right, sibling in zip(sides, map(bytes.fromhex, path), strict=True):
        node = _node(sibling, node) if on_right else _node(node, sibling)
    return node.hex()


def _message(statement: Statement) -> bytes:
    return _DOMAIN + exactjson.canonical({name: value for name, value in statement.items() if name != "signature"})


def sign(seed: bytes, kind: str, **fields: Any) -> Statement:
    statement = {"kind": kind, **fields}
    signature = Ed25519PrivateKey.from_private_bytes(seed).sign(_message(statement))
    return {**statement, "signature": signature.hex()}


def is_signed(statement: Any, kind: str, keys: Keys) -> bool:
    if not isinstance(statement, dict) or statement.get("kind") != kind:
        return False
    for key in keys:
        try:
            key.verify(base64.b16decode(statement["signature"].upper()), _message(statement))
        except (InvalidSignature, ValueError, KeyError, AttributeError):
            continue
        return True
    return False


def link(checkpoint: Statement) -> str:
    """What the next checkpoint names as `previous`."""
    return hashlib.sha256(_message(checkpoint)).hexdigest()


def public_key(seed: bytes) -> Ed25519PublicKey:
    return Ed25519PrivateKey.from_private_bytes(seed).public_key()


def to_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def from_pem(text: bytes) -> list[Ed25519PublicKey]:
    """Every key in the text, so that one file can list the signing keys of several years."""
    blocks = re.findall(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----", text)
    keys = [key for key in map(serialization.load_pem_public_key, blocks) if isinstance(key, Ed25519PublicKey)]
    if not keys:
        raise ValueError("no Ed25519 public key")
    return keys
