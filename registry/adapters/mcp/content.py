"""Turns a tool's result into one copy of what it says."""

from typing import Any

from registry import paths
from registry.adapters.base import JSON, OutcomeUnknown, Result
from registry.adapters.http.replies import Unusable
from registry.adapters.mcp.streams import json_in


def read(result: JSON, nesting: int, *, as_fields: bool) -> Result:
    """With `as_fields`, text that holds JSON becomes its value. Otherwise all text stays exact."""
    structured, blocks = result.get("structuredContent"), result.get("content")
    if not isinstance(blocks, list):
        if structured is None:
            raise OutcomeUnknown("The reply is not a tool's result.")
        blocks = []
    parts = [_text_or_block(block) for block in blocks]
    shown = [_with_fields(part, nesting) for part in parts] if as_fields else parts

    if structured is None:
        return _of_blocks(shown, parts)
    if isinstance(structured, dict) and len(structured) == 1 and parts:
        # SDKs and servers wrap their blocks in one field, where they must declare an object.
        [(field, wrapped)] = structured.items()
        if field == "result" and all(isinstance(part, str) for part in parts):
            if [wrapped] == parts:
                return _of_blocks(shown, parts)
            if wrapped == parts:
                return Result(shown, blocks_at="result")
        if field.isidentifier() and wrapped in (parts, _unlisted(parts)):
            return Result(structured, blocks_at=f"result.{field}")
    if [_parsed(part, nesting) for part in parts] in _lists_in(structured):  # Such SDKs write a block for each item.
        return Result(structured)
    texts = set(paths.strings(structured))
    beside = [
        kept
        for kept, part in zip(shown, parts, strict=True)
        if not (isinstance(part, str) and (part in texts or _is_copy(_parsed(part, nesting), structured)))
    ]
    return Result(structured, content=beside or None)


def as_error(result: Result) -> Any:
    """What a tool that failed said, with its text as the `message`."""
    if isinstance(result.value, str):
        return {"message": result.value}
    if result.content and isinstance(result.value, dict):
        key = "content" if "message" in result.value else "message"
        return {key: _unlisted(result.content)} | result.value
    return result.value


def _of_blocks(shown: list[Any], parts: list[Any]) -> Result:
    if not parts:
        return Result(None)
    if len(parts) == 1 and isinstance(parts[0], str):
        return Result(shown[0])
    return Result(_unlisted(shown), blocks_at="result")


def _unlisted(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else parts


def _lists_in(structured: Any) -> list[Any]:
    return [structured, *structured.values()] if isinstance(structured, dict) else [structured]


def _is_copy(value: Any, structured: Any) -> bool:
    return bool(structured in (value, {"result": value}))


def _text_or_block(block: Any) -> Any:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
    return block


def _with_fields(part: Any, nesting: int) -> Any:
    match part:
        case str() if part.lstrip().startswith(("{", "[")):
            return _parsed(part, nesting)
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return part | {"resource": resource | {"text": _with_fields(text, nesting)}}
    return part


def _parsed(part: Any, nesting: int) -> Any:
    if not isinstance(part, str):
        return part
    try:
        return json_in(part.strip().encode(), nesting)
    except Unusable:
        return part
