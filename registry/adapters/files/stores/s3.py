"""S3 and its kin. s3fs builds and signs each request, and our guarded transport sends it.

The client's own way would send a PUT again after a reset, follow redirects, and read a reply of any size.
"""

import asyncio
import io
import logging
import os
import posixpath
from contextlib import aclosing
from functools import cache
from typing import Any, Self

import httpx
from aiobotocore.awsrequest import AioAWSResponse
from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError
from botocore.parsers import ResponseParserError
from fsspec.asyn import sync
from s3fs import S3FileSystem

from registry.adapters.base import JSON, Business, Fault, NotDelivered, Permanent, Temporary
from registry.adapters.files import paths
from registry.adapters.files.config import FilesConfig
from registry.adapters.files.paths import Parts
from registry.adapters.files.stores.base import CHANGED, EXISTS, NO_ROOT, NOT_A_FOLDER, Commit, Entry, Mark, Missing
from registry.adapters.files.stores.remote import RemoteStore
from registry.adapters.http import replies
from registry.adapters.http.tls import build_context
from registry.adapters.http.transport import OnceTransport

_LISTING_BYTES = 8_000_000
_VIRTUAL_HOSTS_ONLY = (".aliyuncs.com", ".myqcloud.com")
_CLIENT = {
    "retries": {"total_max_attempts": 1},
    "defaults_mode": "legacy",  # `auto` would ask the machine's metadata service.
    "ignore_configured_endpoint_urls": True,
    "request_checksum_calculation": "when_required",  # Not every server knows the newer checksums.
    "response_checksum_validation": "when_required",
}

# Their debug logs hold paths, contents and signatures.
for _name in ("botocore", "aiobotocore", "s3fs", "fsspec"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


@cache
def _session() -> AioSession:
    """It reads none of the gateway's own AWS files. One serves all stores, as its model of S3 is slow to load."""
    nowhere = (None, None, os.devnull, None)
    return AioSession({"profile": (None, None, None, None), "config_file": nowhere, "credentials_file": nowhere})


def _addressing(config: FilesConfig) -> str:
    if config.addressing == "auto" and httpx.URL(config.endpoint).host.endswith(_VIRTUAL_HOSTS_ONLY):
        return "virtual"
    return config.addressing


class _Received:
    """A body that has arrived, with as much of an aiohttp response as the client uses."""

    def __init__(self, body: bytearray) -> None:
        self._body = io.BytesIO(body)

    @property
    def content(self) -> Self:
        return self

    async def read(self, size: int = -1) -> bytes:
        return self._body.read(size)

    def close(self) -> None:
        self._body.close()


class S3Store(RemoteStore):
    breaks = (OSError, httpx.TransportError, BotoCoreError, ResponseParserError)
    _transport: OnceTransport | None = None

    def connect(self) -> None:
        config = self.config
        self.base = posixpath.join(self.root.host, *paths.split(self.root.base))
        self._tls = build_context(config.tls, self.secrets)
        fs = S3FileSystem(
            anon=not config.secret_key,  # Or it would look for the machine's credentials.
            key=config.access_key_id,
            secret=config.secret_key and self.secrets[config.secret_key.secret],
            endpoint_url=config.endpoint or None,
            client_kwargs={"region_name": config.region},
            config_kwargs=_CLIENT | {"s3": {"addressing_style": _addressing(config)}},
            session=_session(),
            use_listings_cache=False,
            skip_instance_cache=True,
        )
        fs.retries = 1  # It counts tries.
        fs.connect().meta.events.register("before-send", self._send)
        self.fs = fs

    def ping(self) -> None:
        """The transport replaces a connection that was closed."""

    def close(self) -> None:
        if transport := self._transport:
            self._transport = None
            sync(self.fs.loop, transport.aclose)
        super().close()

    def refusal(self, error: Exception) -> Fault | None:
        if isinstance(error, httpx.ConnectError):
            return NotDelivered(f"The store cannot be reached: {error}.")
        return super().refusal(error)

    def check(self) -> None:
        self._list((), "", 1)

    def walk(self, folder: Parts, *, create: bool = False) -> str:
        """There are no links, and a folder is only the start of a key."""
        return posixpath.join(self.base, *folder)

    def look(self, place: str) -> Entry:
        name, found = posixpath.basename(place), self.fs.info(place, refresh=True)
        if found["type"] != "file":
            return Entry(name, "folder")
        return Entry(name, "file", found["size"], found["LastModified"] or None, found["ETag"])

    def page(self, folder: Parts, mark: Mark, limit: int) -> tuple[list[Entry], Mark | None]:
        # To pass a folder is to pass every key in it.
        after = mark.after + "\U0010ffff" if mark.after.endswith("/") else mark.after
        found, more = self._list(folder, after, limit)
        if not found and not after:
            raise Business(NOT_A_FOLDER) if folder and self.find(folder) else Missing()
        entries = [entry for key, entry in found if key > mark.after and paths.is_listed(entry.name)]
        if more and found:  # After the folder's own marker, which has no name, comes the least name there can be.
            return entries, Mark(0, found[-1][0] or "\x01")
        return entries, None

    def write(self, path: Parts, content: bytes, old: Entry | None, commit: Commit) -> None:
        commit()
        with self.asking():
            self.fs.pipe_file(self.place(path), content, **{"IfMatch": old.version} if old else {"mode": "create"})

    def delete(self, path: Parts, old: Entry, commit: Commit) -> None:
        commit()
        with self.asking():  # fsspec's `rm_file` takes no condition.
            key = self.place(path).partition("/")[2]
            self.fs.call_s3("delete_object", Bucket=self.root.host, Key=key, IfMatch=old.version)

    def _list(self, folder: Parts, after: str, limit: int) -> tuple[list[tuple[str, Entry]], bool]:
        """fsspec's `ls` fetches a whole folder."""
        prefix = f"{self.walk(folder)}/".partition("/")[2]
        query = {"Prefix": prefix, "Delimiter": "/", "MaxKeys": limit} | (
            {"StartAfter": prefix + after} if after else {}
        )
        listing = self._first_filled_page(query)
        found = {}
        for item in listing.get("Contents", ()):
            name = item["Key"].removeprefix(prefix)
            found[name] = Entry(name, "file", item["Size"], item["LastModified"])
        for item in listing.get("CommonPrefixes", ()):
            name = item["Prefix"].removeprefix(prefix)
            found[name] = Entry(name.removesuffix("/"), "folder")
        return sorted(found.items()), bool(listing.get("IsTruncated"))

    def _first_filled_page(self, query: JSON) -> Any:
        """A page can be empty and yet not the last, as after many deleted keys. The deadline bounds the search."""
        tokens = set()
        while True:
            with self.asking():
                listing = self.fs.call_s3("list_objects_v2", Bucket=self.root.host, **query)
            if listing.get("Contents") or listing.get("CommonPrefixes") or not listing.get("IsTruncated"):
                return listing
            token = listing.get("NextContinuationToken")
            if not token or token in tokens:
                raise Permanent("The store says that the folder has more entries, and gives no way to reach them.")
            tokens.add(token)
            query = query | {"ContinuationToken": token}

    async def _send(self, request: Any, **_: Any) -> AioAWSResponse:
        """Runs on fsspec's own event loop. Only a success or a missing key goes back to the client."""
        self._transport = self._transport or OnceTransport(origin=request.url, tls=self._tls)
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        body = request.body.read() if hasattr(request.body, "read") else request.body
        sent, content = httpx.Request(request.method, request.url, headers=headers, content=body), bytearray()
        most = self.config.max_read_bytes if "Range" in sent.headers else _LISTING_BYTES
        async with asyncio.timeout(self.left()), aclosing(await self._transport.handle_async_request(sent)) as reply:
            if reply.status_code >= 300 and reply.status_code != 404:
                raise _failure(reply, creating="If-None-Match" in sent.headers)
            if reply.status_code == 200 and not sent.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
                raise Permanent("The store cannot read by range.")
            async for chunk in reply.aiter_raw():
                content += chunk
                if len(content) > most:
                    raise Permanent("The store's reply is larger than was asked for.")
        if reply.status_code == 404 and b"NoSuchBucket" in content:
            raise Permanent(NO_ROOT)
        return AioAWSResponse(request.url, reply.status_code, dict(reply.headers), _Received(content))


def _failure(reply: httpx.Response, *, creating: bool) -> Exception:
    status = reply.status_code
    if status in (409, 412, 416):
        return Business(EXISTS if creating else CHANGED)
    if replies.is_rate_limit(status, reply.headers):
        return Temporary("The store asks for fewer calls.")
    if status in (401, 403):
        return Permanent("The store refused the connector's credentials, or does not permit this.")
    if status < 400:
        return Permanent("The bucket is elsewhere. Check the connector's `region` and `endpoint`.")
    if status < 500 or status == 501:
        return Business(f"The store refused this (HTTP {status}).")
    return ConnectionError()
