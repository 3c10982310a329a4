"""Encodes the `body` argument in the media type that its operation declares."""

import base64
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

from audit import exactjson
from registry.adapters.base import JSON
from registry.adapters.rest import styles
from registry.adapters.rest.styles import Unsendable

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_IN_QUOTES = str.maketrans({'"': "%22", "\\": "%5C", "\r": "%0D", "\n": "%0A"})


def encode(body: JSON, value: Any) -> tuple[str, bytes]:
    """The Content-Type and the bytes. Raises `Unsendable`."""
    media, kind = body["media"], body["kind"]
    if kind == "json":
        return media, exactjson.dumps(value)
    if kind == "text":
        return media, styles.text(value).encode()
    if kind == "binary":
        return media, _bytes(value)
    if not isinstance(value, dict):
        raise Unsendable("A form is made of named fields.", "an object")
    parts: list[bytes] = []
    for name, item in value.items():
        rule = body["fields"].get(name, {})
        try:
            styles.check_spread(item, rule, functools.partial(_others, name, value, body))
            parts += _form_pairs(name, item, rule) if kind == "form" else _parts(name, item, rule)
        except Unsendable as exc:
            raise Unsendable(exc.problem, exc.expected, name) from None
    if kind == "form":
        return media, b"&".join(parts)
    # No content can hold its own digest, and the approver's preview has the same boundary as the request.
    boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:40]
    line = f"--{boundary}".encode()
    return f"{media}; boundary={boundary}", b"".join(
        line + b"\r\n" + part + b"\r\n" for part in parts
    ) + line + b"--\r\n"


def _others(name: str, value: JSON, body: JSON) -> set[str]:
    return {*value, *body["fields"]} - {name}


def _form_pairs(name: str, value: Any, rule: JSON) -> list[bytes]:
    if "json" in rule.get("content_type", ""):
        value = exactjson.dumps(value).decode()
    elif "style" not in rule:  # Then arrays repeat, and objects are JSON.
        value, rule = styles.listed(value), {"explode": True}
    return [f"{key}={item}".encode() for key, item in styles.pairs(name, value, rule, styles.escape)]


def _parts(name: str, value: Any, rule: JSON) -> Iterator[bytes]:
    media = rule.get("content_type", "")
    if rule.get("binary"):
        for item in styles.listed(value):
            if item is not None:
                yield _part(name, _bytes(item), media or "application/octet-stream", file=True)
    elif "style" in rule:
        for key, item in styles.pairs(name, value, rule, str):
            yield _part(key, item.encode(), "")
    elif "json" in media:
        yield _part(name, exactjson.dumps(value), media)
    else:
        for item in styles.listed(value):
            yield _part(
                name, styles.text(item).encode(), "application/json" if isinstance(item, dict | list) else media
            )


def _part(name: str, content: bytes, media: str, *, file: bool = False) -> bytes:
    name = name.translate(_IN_QUOTES)
    head = f'Content-Disposition: form-data; name="{name}"' + (f'; filename="{name}"' if file else "")
    return (head + (f"\r\nContent-Type: {media}" if media else "") + "\r\n\r\n").encode() + content


def _bytes(value: Any) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise Unsendable("It is not valid base64.", "the file's bytes in base64") from None
