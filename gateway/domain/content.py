"""The parts of an answer that MCP sends as content blocks of their own kind."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from audit import exactjson
from registry import paths
from registry.adapters.base import JSON

# A model's API refuses the whole conversation for an image of another type, or a larger one.
IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
MOST_MEDIA_BYTES = 5_000_000  # As base64, for the images and audio of one reply together.
ATTACHED = "[attached]"
_BASE64 = re.compile(r"[A-Za-z0-9+/]++={0,2}")


class _Annotations(msgspec.Struct):
    audience: list[Literal["user", "assistant"]] | None = None
    priority: Annotated[float, Meta(ge=0, le=1)] | None = None


def blocks_of(result: Any, blocks_at: str | None) -> list[Any] | None:
    """The texts and blocks that the result consists of, or None where it is an ordinary value."""
    match result:
        case {"content_type": str(), "base64": str(), **others} if not others:
            return [result]
    found = paths.values({"result": result}, blocks_at) if blocks_at else []
    if not found:
        return None
    return found[0] if isinstance(found[0], list) else found


def as_block(item: Any, uri: str) -> JSON:
    """A valid block, since a client drops a whole reply for one that is not. `uri` is for bytes that have none."""
    block = _as_its_kind(item, uri)
    if block is None:
        return {"type": "text", "text": exactjson.as_text(item)}
    try:
        hints = msgspec.convert(item.get("annotations", {}), _Annotations)
    except msgspec.ValidationError:
        return block
    given = {key: value for key, value in msgspec.structs.asdict(hints).items() if value is not None}
    return block | {"annotations": given} if given else block


def _as_its_kind(item: Any, uri: str) -> JSON | None:
    match item:
        case {"content_type": str(kind), "base64": str(data)} if is_base64(data):
            return _file(kind, data, uri)
        case {"type": "image" | "audio", "mimeType": str(kind), "data": str(data)} if is_base64(data):
            return _file(kind, data, uri)
        case {"type": "resource", "resource": {"uri": str(), "blob": str(data)} as resource} if is_base64(data):
            return {"type": "resource", "resource": _texts(resource, "uri", "mimeType", "blob")}
        case {"type": "resource", "resource": {"uri": str(), "text": text} as resource} if text is not None:
            embedded = _texts(resource, "uri", "mimeType") | {"text": exactjson.as_text(text)}
            return {"type": "resource", "resource": embedded}
        case {"type": "resource_link", "uri": str(), "name": str()}:
            return _texts(item, "type", "uri", "name", "title", "description", "mimeType")
    return None


def _texts(source: JSON, *keys: str) -> JSON:
    return {key: source[key] for key in keys if isinstance(source.get(key), str)}


def is_base64(text: str) -> bool:
    return len(text) % 4 == 0 and bool(_BASE64.fullmatch(text))


def _file(media_type: str, data: str, uri: str) -> JSON:
    kind = media_type.partition(";")[0].strip().lower()
    if len(data) <= MOST_MEDIA_BYTES and (kind in IMAGE_TYPES or kind.startswith("audio/")):
        return {"type": kind.partition("/")[0], "data": data, "mimeType": kind}
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": data}}


def bytes_in(block: JSON) -> str | None:
    """The base64 that a block from `as_block` carries."""
    data: str | None = block.get("data") or block.get("resource", {}).get("blob")
    return data


def without_bytes(value: Any, attached: Collection[str]) -> Any:
    """The value with a mark in place of the bytes that travel as blocks."""
    if not attached:
        return value
    if isinstance(value, dict):
        return {key: without_bytes(item, attached) for key, item in value.items()}
    if isinstance(value, list):
        return [without_bytes(item, attached) for item in value]
    if isinstance(value, str) and len(value) > len(ATTACHED) and value in attached:
        return ATTACHED
    return value
