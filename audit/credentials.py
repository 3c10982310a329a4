"""Finds the credentials in a value: what the masker hides as a secret, also under base64 and URL encoding.

Every step is linear in the value. Nothing here imports Django.
"""

import binascii
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

from pydantic import StringConstraints, TypeAdapter

from audit import exactjson, patterns
from audit.kinds import SECRET
from audit.names import full_name, kind_of_field

LAYERS = 3  # Of one encoding inside another.

# Four characters of base64 that stand for three of ASCII. Ids, hashes and words seldom have several in a row.
_ASCII_IN_BASE64 = "(?:[C-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][0-9A-Za-z+/_-])"
_ENCODED_TEXT = re.compile(_ASCII_IN_BASE64 + "{2,}+")
_BASE64_RUN = re.compile(r"(?<![0-9A-Za-z+/_-])[0-9A-Za-z+/_-]{11,}+(?:\r?\n[0-9A-Za-z+/_-]++)*+")
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", "\r\n")
_LABEL_BEFORE = re.compile(r"""([\w-]+)\\?["']? ?[:=] ?\\?["']?$""")


def _search(pattern: str) -> Callable[[str | bytes], bool]:
    """A search by pydantic's engine, which tries all alternatives in one pass, many times faster than `re`."""
    adapter: TypeAdapter[str] = TypeAdapter(Annotated[str, StringConstraints(pattern=pattern)])
    return adapter.validator.isinstance_python


_may_hold_one = _search(f"{patterns.SIGN_OF_A_SECRET}|{_ASCII_IN_BASE64}{{5}}|%3[AD]")
_may_be_encoded = _search(f"{_ASCII_IN_BASE64}{{2}}[0-9A-Za-z+/_-]{{3}}|%[0-9A-Fa-f]{{2}}")


class Credential(NamedTuple):
    text: str
    name: str  # Of the field that holds it, or the label before it in a text.
    parent: str  # The name of the object around that field.
    whole_field: bool  # The field's name says that it is one. Otherwise it was cut out of a text.


def find(value: Any) -> list[Credential]:
    """A value with no sign of a credential costs one pass over its JSON."""
    found: list[Credential] = []
    if _may_hold_one(exactjson.dumps(value)):
        _collect(value, "", "", False, found)
    return found


def _collect(value: Any, name: str, parent: str, is_secret: bool, found: list[Credential]) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str | dict | list | tuple):
                named = kind_of_field(str(key), value, item, name) == SECRET
                below = full_name(str(key), value) if named else str(key)
                _collect(item, below, name, is_secret or named, found)
    elif isinstance(value, list | tuple):
        for item in value:
            _collect(item, name, parent, is_secret, found)
    elif isinstance(value, str):
        if is_secret:
            found.append(Credential(value, name, parent, whole_field=True))
        if _may_hold_one(value):
            for text in readings(value):
                found += _in_text(text, name, parent)


def _in_text(text: str, name: str, parent: str) -> Iterator[Credential]:
    if not _may_hold_one(text):
        return
    for start, end, _kind in patterns.secrets(text):
        label = _LABEL_BEFORE.search(text, max(0, start - 64), start)
        if label:
            yield Credential(text[start:end], label[1], name, whole_field=False)
        else:
            yield Credential(text[start:end], name, parent, whole_field=False)


def readings(text: str, layers: int = LAYERS) -> Iterator[str]:
    """The text, and what it says once its URL encoding or base64 is undone."""
    yield text
    if not layers or not _may_be_encoded(text):
        return
    unquoted = unquote(text)
    if unquoted != text:
        yield from readings(unquoted, layers - 1)
    decoded = [each for run in _BASE64_RUN.findall(text) for each in _from_base64(run)]
    if decoded:
        yield from readings("\n".join(decoded), layers - 1)


def _from_base64(run: str) -> Iterator[str]:
    """The encoding may begin inside the run, as it does after a URL's path, so each likely start is tried."""
    run = run.translate(_TO_STANDARD_BASE64)
    for start in sorted({match.start() % 4 for match in _ENCODED_TEXT.finditer(run)}):
        encoded = run[start:]
        if len(encoded) % 4 == 1:
            encoded = encoded[:-1]
        text = binascii.a2b_base64(encoded + "==").decode(errors="replace")
        is_binary_file = len(text) > 1000 and text.count("\ufffd") > len(text) // 4
        if not is_binary_file:
            yield text
