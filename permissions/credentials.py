"""Tells whether a call carries a credential that its session was given, or a connector's own secret. Pure.

A session keeps no credential, only a keyed digest of its last letters and digits. Case and punctuation are dropped
first, so that quoting, escaping, spacing or wrapping a credential changes nothing.
"""

import re
import string
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

from audit import credentials, crypto
from audit.credentials import Credential
from registry.adapters.base import JSON, Permanent
from registry.catalogue import Catalogue, LiveConnector

# How many characters are digested: the most of these that a credential has. A shorter one would match by chance.
LENGTHS = (16, 12, 8)
MOST = 1000  # Credentials remembered of one answer.
TOO_MANY = "*"  # Stands for those past that. Whatever looks like a credential then counts as one that was given.
SECRETS_SECONDS = 60  # How long connectors' secrets are cached. One in a file can change while the policy does not.

_KEPT = (string.ascii_letters + string.digits).encode()
_TO_WORDS = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256)).lower()
_PEM_ARMOUR = re.compile(r"-----(?:BEGIN|END) [A-Z ]{0,50}-----")
_ABOUT_A_CREDENTIAL = re.compile(r"(?:[_-]at|[a-z]At|(?i:name|type|url|uri|date|time|status|description|scopes?))$")
# A placeholder, a variable, a call or an attribute, as after `password =` in a template or a program.
_CODE = re.compile(r"\$?[{(<]|\$[A-Z_]+$|[A-Za-z_.]{3,}[(\[]|[a-z_]+(?:\.[A-Za-z_]+)+\W*$")
_HAS_DIGIT = re.compile(r"[0-9]").search
_PAGING_OR_UPLOAD = re.compile(r"pag(?:e|ing|ination)|next|cursor|continu|marker|scroll|sync|skip|delta|upload|resum")
_POSITIONS = ("after", "before", "offset", "start", "from", "since")
_OPENS_AN_ACCOUNT = re.compile(r"access|refresh|auth|api|bearer|secret|private|personal|pass|^id")

# Weak, so that a deleted connector's secrets leave memory with the last catalogue that had it.
_secrets: WeakKeyDictionary[Catalogue, tuple[float, dict[bytes, str]]] = WeakKeyDictionary()


def given(value: Any, connector: str, following: JSON | None = None) -> frozenset[str]:
    """The digests to remember of what a connector answered. `following` is the call that gives its next page."""
    found: set[str] = set()
    count = 0
    for credential in dict.fromkeys(credentials.find([value, following])):
        tails = set(_tails(credential))
        count += bool(tails)
        if count > MOST:
            return frozenset([*found, TOO_MANY])
        found.update(map(_digest, tails))
        for way in _ways_back(credential):
            found.update(_digest(tail, connector, way) for tail in tails)
    for name, text in _texts(following if found else None):
        for tail in _carried(text, found):
            found.add(_digest(tail, connector, _plain(name)))
    return frozenset(found)


def carries(known: frozenset[str], connector: str, params: Any) -> bool:
    """Whether the parameters hold a credential with one of the `known` digests, other than as its way back."""
    lengths = _lengths(known)
    for name, text in _texts(params):
        for tail in _carried(text, known, lengths):
            ways = [_plain(name), "paging"] if _is_paging(name) else [_plain(name)]
            if not any(_digest(tail, connector, way) in known for way in ways):
                return True
    if TOO_MANY in known:
        return any(any(_tails(each)) and not _is_paging(each.name) for each in credentials.find(params))
    return False


def owner_of_secret(catalogue: Catalogue, params: Any) -> str:
    """The name of a connector whose own secret is in the parameters, or nothing."""
    secrets = _cached_secrets(catalogue)
    if not secrets:
        return ""
    text = " ".join([text for _name, text in _texts(params)])
    for reading in credentials.readings(text):
        letters = _letters(reading)
        for secret, connector in secrets.items():
            if secret in letters:
                return connector
    return ""


def _cached_secrets(catalogue: Catalogue) -> dict[bytes, str]:
    cached = _secrets.get(catalogue)
    if cached is None or cached[0] < time.monotonic():
        cached = time.monotonic() + SECRETS_SECONDS, _own_secrets(catalogue.connectors.values())
        _secrets[catalogue] = cached
    return cached[1]


def _own_secrets(connectors: Iterable[LiveConnector]) -> dict[bytes, str]:
    found = {}
    for connector in connectors:
        for part in (part for secret in _secrets_of(connector) for part in _confidential_parts(secret)):
            letters = _letters(part)
            if _is_distinctive(letters):
                found[letters] = connector.name
    return found


def _secrets_of(connector: LiveConnector) -> Iterator[str]:
    with suppress(ValueError):  # Settings that no longer load must not stop the calls of other connectors.
        for view in connector.environments.values():
            for name in view.secrets:
                with suppress(Permanent, crypto.WrongKey):
                    yield view.secrets[name]


def _confidential_parts(secret: str) -> list[str]:
    """A certificate is public. In a URL, the password, or a webhook's key, is of use without the rest."""
    parts = [part for found in credentials.find(secret) for part in _without_surroundings(found.text)]
    if "-----BEGIN" in secret:
        return parts
    if secret.startswith(("http://", "https://")):
        parts += [key for key in re.findall(r"[\w-]{20,}", secret)[-1:] if _HAS_DIGIT(key)]
    return [secret, *parts]


def _tails(credential: Credential) -> Iterator[bytes]:
    if credential.whole_field:
        if _ABOUT_A_CREDENTIAL.search(credential.name[-20:]):
            return
    elif _CODE.match(credential.text):
        return
    for text in _without_surroundings(credential.text):
        letters = _letters(text)
        if _is_distinctive(letters):
            yield letters[-next(length for length in LENGTHS if length <= len(letters)) :]


def _without_surroundings(text: str) -> set[str]:
    """What was found may begin with a scheme or a user's name, and run on into the next item of a list."""
    if "-----BEGIN" in text:
        return {_PEM_ARMOUR.sub("", text)}
    first = re.split(r"""[,;"']""", text, maxsplit=1)[0]
    return {text, first, re.split(r"[: ]", first)[-1]}


def _is_distinctive(letters: bytes) -> bool:
    """A word such as `required` or `postgres` also occurs in ordinary calls."""
    return len(letters) >= (12 if letters.isalpha() else 8)


def _ways_back(credential: Credential) -> Iterator[str]:
    """The parameters as which a token may return to the connector that gave it."""
    name = _plain(credential.name)
    if _OPENS_AN_ACCOUNT.search(name):
        return
    if _is_paging(credential.name) or _is_paging(credential.parent):
        yield from (name, "paging")
    elif name.endswith("token"):
        yield name


def _is_paging(name: str) -> bool:
    return bool(_PAGING_OR_UPLOAD.search(name[-64:].lower())) or _plain(name) in _POSITIONS


def _plain(name: str) -> str:
    return _letters(name[-64:]).decode()


def _carried(text: str, known: Collection[str], lengths: Iterable[int] = LENGTHS) -> list[bytes]:
    """The known tails that end where a word of the text does."""
    tails: set[bytes] = set()
    for reading in credentials.readings(text):
        words = _words(reading)
        letters, ends = b"".join(words), list(accumulate(map(len, words)))
        for length in lengths:
            tails.update(letters[end - length : end] for end in ends if end >= length)
    return [tail for tail in tails if _is_distinctive(tail) and _digest(tail) in known]


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Every key, string and number, after the name of the parameter that it is the value of."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield "", key
            yield from _texts(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)
    elif value is not None:
        yield name, str(value)


def _words(text: str) -> list[bytes]:
    return text.encode(errors="replace").translate(_TO_WORDS).split()


def _letters(text: str) -> bytes:
    return text.encode(errors="replace").translate(_TO_WORDS).replace(b" ", b"")


def _digest(tail: bytes, *way_back: str) -> str:
    """`way_back` is a connector and a parameter. Such a digest says that the credential may go there."""
    digest = crypto.digest("credential", b" ".join([tail, *map(str.encode, way_back)]))
    return f"{len(tail)}:{digest[:32]}"


@lru_cache(maxsize=256)
def _lengths(known: frozenset[str]) -> set[int]:
    return {int(digest.partition(":")[0]) for digest in known if digest != TOO_MANY}
