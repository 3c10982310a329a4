"""Replies that come as server-sent events, on the guarded client."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import Any

import httpx
import msgspec

from registry.adapters.base import JSON
from registry.adapters.http import replies
from registry.adapters.http.client import HttpClient
from registry.adapters.http.connection import Headers, Response
from registry.adapters.http.replies import Reply

_LINGER = 0.05  # A stream that ends by itself leaves its connection fit for the next call.
_LINE_END = re.compile(rb"\r\n|\r|\n")


class _Envelope(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw()
    error: msgspec.Raw = msgspec.Raw()


class _Events:
    """Finds the first event that is a response. Those before it are progress, logs and requests."""

    def __init__(self) -> None:
        self._line, self._after_return = bytearray(), False
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> bytes | None:
        *ends, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return = chunk.endswith(b"\r")
        for end in ends:
            line, self._line = bytes(self._line + end).removeprefix(b"\xef\xbb\xbf"), bytearray()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                data, self._data = b"\n".join(self._data), []
                with suppress(msgspec.DecodeError, RecursionError):
                    if len((envelope := msgspec.json.decode(data, type=_Envelope)).result) or len(envelope.error):
                        return data
        self._line += rest
        return None


class EventClient(HttpClient):
    def _body_of(self, response: Response) -> AsyncIterable[bytes]:
        if _is_stream(response.headers) and "content-encoding" not in response.headers:
            return _up_to_the_answer(response)
        return response


async def _up_to_the_answer(response: Response) -> AsyncIterator[bytes]:
    """A server need not close the stream once it has answered."""
    events = _Events()
    async for chunk in response:
        yield chunk
        if events.feed(chunk):
            break
    with suppress(TimeoutError, httpx.TransportError):
        async with asyncio.timeout(_LINGER):
            await anext(response, None)


def message_in(reply: Reply, nesting: int) -> JSON:
    """The JSON-RPC message in a reply of either form, or an empty one. Raises `Unusable`."""
    body = _Events().feed(reply.body) if _is_stream(reply.headers) else reply.body
    message = json_in(body or b"", nesting)
    return message if isinstance(message, dict) else {}


def json_in(text: bytes, nesting: int) -> Any:
    """The value that the text spells, or else the text. Raises `Unusable`."""
    return replies.decode(Reply(200, Headers(), text), nesting)


def _is_stream(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("text/event-stream")
