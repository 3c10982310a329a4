"""Reads a reply within bounds, and says what it means for the call."""

import base64
import re
import time
import zlib
from collections.abc import AsyncIterable, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from audit import exactjson
from registry import paths
from registry.adapters import shares
from registry.adapters.base import ACCEPTED, NOT_WHOLE, Business, Fault, OutcomeUnknown, Permanent, Result, Temporary
from registry.adapters.http import charsets
from registry.adapters.http.connection import Headers

_JSON = re.compile(r"[/+.-]json(-[\d.]+|-rpc|-patch)?$")
_TEXTUAL = re.compile(
    rf"^text/|^$|{_JSON.pattern}|[/+.-](xml(-dtd)?|ya?ml|toml|csv|(java|ecma|type)script|urlencoded|graphql|sql|sh"
    r"|ndjson|json(l|lines|5|p|-seq)|openapi|x-httpd-php|tex|latex|pem-file)$"
)
_ABOUT_CREDENTIALS = re.compile(rb"(?i)api.?key|token|credential|signature|authenticat")
_INFLATE_BYTES = 256_000
_STATUS_NOTICES = {
    202: (ACCEPTED,),
    206: (f"{NOT_WHOLE}: the system sent only a part (HTTP 206).",),
    304: ("The system says that nothing has changed (HTTP 304), and so sent no result.",),
}


class Unusable(Exception):
    """A body that cannot be passed on. The message completes "The reply ..."."""


@dataclass(slots=True)
class Reply:
    status: int
    headers: Headers
    body: bytes = b""
    lost: Fault | None = None  # Why there is no body, as the fault that a read ends with.

    @property
    def large(self) -> bool:
        return len(self.body) > shares.LARGE_BYTES


async def read(body: AsyncIterable[bytes], headers: Mapping[str, str], limit: int) -> bytes:
    """The decompressed body, never read past `limit`. Raises `Unusable` or httpx's errors.

    Past its agent's share of the bytes in flight, the rest of the body waits at the sender.
    """
    chunks: list[bytes] = []
    received = size = 0
    held = shares.LARGE_BYTES
    encoding = headers.get("content-encoding", "").lower()
    inflater = _inflater() if encoding in ("gzip", "x-gzip", "deflate") else None
    try:
        async for chunk in body:
            received += len(chunk)
            more = bool(chunk)
            while more and size <= limit:
                if inflater is None:
                    plain, more = chunk, False
                else:
                    if inflater.eof:  # A gzip body may have several members.
                        inflater = _inflater()
                    plain = inflater.decompress(chunk, _INFLATE_BYTES)
                    chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                    more = bool(chunk) or (len(plain) == _INFLATE_BYTES and not inflater.eof)
                chunks.append(plain)
                size += len(plain)
                if size > held:
                    await shares.hold(size - held)
                    held = size
            if size > limit or received > 2 * limit:
                raise Unusable(f"is larger than the limit of {limit:,} bytes")
    except zlib.error:
        raise Unusable("could not be decompressed") from None
    if received and (not inflater.eof if inflater else encoding in ("br", "zstd", "compress")):
        raise Unusable("could not be decompressed")
    return b"".join(chunks)


def _inflater() -> "zlib._Decompress":
    return zlib.decompressobj(zlib.MAX_WBITS | 32)


def decode(reply: Reply, nesting: int, *, expects_json: bool = True) -> Any:
    """JSON as a value, text as a string, anything else as `{content_type, base64}`. Raises `Unusable`.

    Many systems label their JSON as text. That is parsed only where the caller `expects_json`, as it may be a file.
    """
    if not reply.body:
        return None
    kind = _content_type(reply.headers.get("content-type", ""))
    if not kind.is_text:
        return _file(kind.name, reply.body)
    try:
        text = charsets.decode(reply.body, kind.charset or charsets.declared_in(reply.body))
    except UnicodeError:
        return _file(kind.name, reply.body)
    if kind.is_json or ((expects_json or not kind.media) and text.lstrip().startswith(("{", "["))):
        return _json(text, nesting)
    return text


class _ContentType(NamedTuple):
    name: str
    media: str
    charset: str
    is_text: bool
    is_json: bool


@lru_cache(maxsize=64)
def _content_type(header: str) -> _ContentType:
    given, separator, parameters = header.partition(";")
    media = given.partition(",")[0].strip().lower()  # Some systems send the header twice.
    is_text, is_json = bool(_TEXTUAL.search(media)), bool(_JSON.search(media))
    return _ContentType(media + separator + parameters, media, charsets.label_of(header), is_text, is_json)


def _file(content_type: str, body: bytes) -> dict[str, str]:
    return {"content_type": content_type, "base64": base64.b64encode(body).decode()}


def _json(text: str, nesting: int) -> Any:
    too_deep = f"is nested more than {nesting} levels deep"
    try:
        value = exactjson.loads(text)
    except (msgspec.DecodeError, ArithmeticError):
        return text
    except RecursionError:
        raise Unusable(too_deep) from None
    if text.count("{") + text.count("[") > nesting and paths.deeper_than(value, nesting):
        raise Unusable(too_deep)
    return value


def result(reply: Reply, *, reads: bool, nesting: int, expects_json: bool = True) -> Result:
    """What the call gave, or its `Fault`. A write that the system accepted is a success whatever its body."""
    lost, value = reply.lost, None
    failed = not 200 <= reply.status < 300 and reply.status != 304
    try:
        value = decode(reply, nesting, expects_json=expects_json or failed)
    except Unusable as exc:
        lost = Permanent(f"The reply {exc}.")
    if failed:
        raise classify(reply, value, reads=reads)
    notices = _STATUS_NOTICES.get(reply.status, ())
    if lost is None:
        return Result(value, notices)
    if reads:
        raise lost
    return Result(None, (*notices, f"The call succeeded, but its result is left out. {lost}"))


def classify(reply: Reply, body: Any, *, reads: bool) -> Fault:
    """The fault for a status that is not a success."""
    status = reply.status
    if is_rate_limit(status, reply.headers):
        return Temporary(f"The system is busy (HTTP {status}).", retry_after=_retry_after(reply))
    if status in (401, 407) or (status == 403 and _blames_credentials(reply)):
        return Permanent(f"The system refused the gateway's credentials (HTTP {status}).")
    if 300 <= status < 400:
        # 307 and 308 ask for the request to be repeated. The others may follow a write that was carried out.
        kind = Permanent if reads or status in (307, 308) else OutcomeUnknown
        return kind(f"The system answered with a redirect (HTTP {status}), which the gateway does not follow.")
    if 400 <= status < 500 and status not in (408, 499):  # With 499, a proxy says that it stopped waiting.
        return Business(f"The system rejected the call (HTTP {status}).", body)
    return OutcomeUnknown(
        f"The system failed (HTTP {status}).", timed_out=status in (408, 504), retry_after=_retry_after(reply)
    )


def is_rate_limit(status: int, headers: Mapping[str, str]) -> bool:
    """Some systems, such as GitHub, turn a caller away with 403 and say when to come back."""
    return status == 429 or (status == 403 and "retry-after" in headers)


def _blames_credentials(reply: Reply) -> bool:
    return "www-authenticate" in reply.headers or bool(_ABOUT_CREDENTIALS.search(reply.body, 0, 2000))


def _retry_after(reply: Reply) -> float | None:
    text = reply.headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        return float(text)
    try:
        date = parsedate_tz(text)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
