"""Reads bytes as text by their charset's label, as browsers do."""

import re
from functools import lru_cache

import webencodings

_LABEL = re.compile(r"""(?i);\s*charset\s*=\s*["']?([\w.:-]+)""")
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.:-]+)""")


def label_of(content_type: str) -> str:
    found = _LABEL.search(content_type)
    return found[1] if found else ""


def declared_in(xml: bytes) -> str:
    found = _XML_DECLARATION.match(xml)
    return found[1].decode() if found else ""


def decode(data: bytes, label: str) -> str:
    """A byte-order mark overrides the label, and an unknown label means UTF-8. Raises `UnicodeError`."""
    text: str = webencodings.decode(data, _encoding(label), errors="strict")[0]
    return text


@lru_cache(maxsize=64)
def _encoding(label: str) -> webencodings.Encoding:
    encoding = webencodings.lookup(label) or webencodings.UTF8
    if encoding.name == "replacement":  # The standard's name for charsets that are not safe to decode.
        raise UnicodeError(label)
    if encoding.name == "gbk":  # The standard reads it as its superset, which the library does not.
        return webencodings.lookup("gb18030")
    return encoding
