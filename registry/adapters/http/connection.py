"""One HTTP/1.1 connection, which carries one request at a time. llhttp reads the replies."""

import asyncio
import ssl
from collections.abc import Callable
from typing import Self, cast

import httptools
import httpx
from multidict import CIMultiDict

Headers = CIMultiDict[str]  # Names are in lower case. Repeats of a name are joined, except those of `set-cookie`.

LONGEST_HEAD = 100_000  # Also of whatever else comes between two pieces of a body, such as trailers.
BUFFER_BYTES = 256_000


class Response(httpx.AsyncByteStream):
    """A reply whose head has come. Iterate over its body, and close it unless that has ended."""

    def __init__(self, socket: asyncio.Transport) -> None:
        self.status = 0
        self.headers = Headers()
        self._socket: asyncio.Transport | None = socket  # None once no more will come.
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._failed = False
        self._arrival: asyncio.Future[None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        """Raises `httpx.ReadError`."""
        while self._socket and not self._chunks:
            self._socket.resume_reading()
            await self.expect(asyncio.get_running_loop())
        if not self._chunks:
            raise httpx.ReadError("the reply broke off") if self._failed else StopAsyncIteration
        piece, self._chunks, self._buffered = b"".join(self._chunks), [], 0
        return piece

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.abort()
            self.end(failed=True)

    def expect(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        self._arrival = loop.create_future()
        return self._arrival

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._buffered += len(chunk)
        if self._buffered > BUFFER_BYTES and self._socket:
            self._socket.pause_reading()

    def end(self, *, failed: bool = False) -> None:
        self._socket, self._failed = None, failed

    def wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)


class Connection(asyncio.Protocol):
    """`on_idle` is called whenever a reply has ended and the connection can take another request."""

    # The TCP transport, also under TLS. A TLS transport that is paused loses what it holds when its peer closes.
    socket: asyncio.Transport

    def __init__(self, on_idle: Callable[["Connection"], None]) -> None:
        self.idle_since = 0.0
        self._on_idle, self._loop = on_idle, asyncio.get_running_loop()
        self._response: Response | None = None
        self._head_only = self._reusable = False
        self._since_body = self._header_bytes = 0

    @property
    def is_open(self) -> bool:
        return not (self.socket.is_closing() or self._writer.is_closing())

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Raises `OSError`."""
        secured = None
        if self.is_open:
            secured = await self._loop.start_tls(self._writer, self, context, server_hostname=host.rstrip("."))
        if secured is None:
            raise ConnectionResetError
        self._speak_over(secured)

    async def send(self, message: bytes, *, head_only: bool = False) -> Response:
        """Returns once the reply's head has come. Raises httpx's transport errors."""
        response = self._response = Response(self.socket)
        self._head_only, self._reusable = head_only, False
        self._since_body = self._header_bytes = 0
        try:
            if not self.is_open:
                raise httpx.ConnectError("it closed the connection")
            self._writer.write(message)
            while self._response is response and not response.status:
                await response.expect(self._loop)
        except BaseException:
            response.close()
            raise
        if not response.status:
            raise httpx.ReadError("no reply came")
        return response

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)
        self._speak_over(self.socket)

    def _speak_over(self, transport: asyncio.Transport) -> None:
        self._writer, self._parser = transport, httptools.HttpResponseParser(self)
        # Old systems are careless in these ways.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def data_received(self, data: bytes) -> None:
        response = self._response
        self._since_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._break_off()
        if response is None or self._since_body > LONGEST_HEAD:
            self._break_off()
        elif self._reusable:
            self.socket.resume_reading()
            self._on_idle(self)
        if response:
            response.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if response := self._response:
            self._response = None
            response.end(failed=exc is not None or not _ends_with_connection(response))
            response.wake()
        vars(self).pop("_parser", None)  # It refers back to this connection.

    def _break_off(self) -> None:
        if self._response:
            self._response.close()
        self._response, self._reusable = None, False
        self.socket.abort()

    # The parser calls the rest. An error in one of them stops it.

    def on_message_begin(self) -> None:
        if self._response is None:
            raise ValueError("Nothing was asked.")

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._response
        if self._response.status:  # A trailer.
            return
        self._header_bytes += len(name) + len(value) + 4
        if self._header_bytes > LONGEST_HEAD:  # It came in one piece, with the start of its body.
            raise ValueError("The head is too long.")
        headers = self._response.headers
        key, text = name.strip().decode("latin-1").lower(), _text(value.strip())
        if key in headers and key != "set-cookie":
            headers[key] += f", {text}"
        else:
            headers.add(key, text)

    def on_headers_complete(self) -> None:
        assert self._response
        status = self._parser.get_status_code()
        if status < 200:  # The real reply is yet to come.
            self._response.headers.clear()
            return
        self._response.status = status
        if self._head_only:  # The parser cannot know that no body follows, so it is of no further use.
            self._response.end()
            self._response = None

    def on_body(self, chunk: bytes) -> None:
        assert self._response
        self._since_body = 0
        self._response.add(chunk)

    def on_message_complete(self) -> None:
        if self._response and self._response.status:
            self._response.end()
            self._response = None
            # A system may answer before it has read the whole request.
            self._reusable = self._parser.should_keep_alive() and not self.socket.get_write_buffer_size()
            if not self._reusable:
                self.socket.abort()


def _text(value: bytes) -> str:
    """A header declares no charset. httpx knows those that systems use."""
    return value.decode() if value.isascii() else httpx.Headers({b"value": value})["value"]


def _ends_with_connection(response: Response) -> bool:
    coding = response.headers.get("transfer-encoding")
    if coding is None:
        return "content-length" not in response.headers
    return not coding.lower().endswith("chunked")
