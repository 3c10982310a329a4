"""ASGI middleware for Django's pages: finds the caller's real address, and limits concurrent requests.

Django gives each request a thread, and each thread a database connection. Without a bound, a flood on the login page
would take the connections that agents' calls need.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from django.conf import settings
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from gateway.api.asgi import Application, Send
from gateway.api.request import Receive, Scope
from gateway.runtime import database

WAIT_SECONDS = 15
MOST_WAITING = 256
PAGE_STATEMENT_SECONDS = 120  # A search or an export may take long.
LOGIN = "/admin/login/"
SIGN_IN = ("/oauth/", "/v1/token")


class Refused(Exception):
    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text


class Lane:
    def __init__(self, width: int) -> None:
        self._places, self._waiting = asyncio.Semaphore(width), 0

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        self._waiting += 1
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                if self._waiting > MOST_WAITING:
                    raise TimeoutError
                await self._places.acquire()
        except TimeoutError:
            raise Refused(503, "The admin is busy. Try again in a moment.") from None
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self._places.release()


class Lanes(threading.local):
    """One set for each event loop. Logins and sign-ins each get a quarter, so that a flood leaves staff the rest."""

    def __init__(self) -> None:
        self.all = Lane(settings.REACH_ADMIN_THREADS)
        self.logins = Lane(max(1, settings.REACH_ADMIN_THREADS // 4))
        self.sign_ins = Lane(max(1, settings.REACH_ADMIN_THREADS // 4))


class LoginGuardMiddleware:
    def __init__(self, django: Application) -> None:
        self._django: Any = ProxyHeadersMiddleware(django, settings.REACH_TRUSTED_PROXIES)  # type: ignore[arg-type]
        self._lanes = Lanes()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, refusal = scope["path"], None
        lanes, most = [self._lanes.all], settings.REACH_MAX_DOCUMENT_BYTES + settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        patience = PAGE_STATEMENT_SECONDS
        if path.startswith(LOGIN):
            lanes, most = [self._lanes.logins, self._lanes.all], 65_536
            patience = database.STATEMENT_SECONDS
        elif path.startswith(SIGN_IN):
            lanes, most = [self._lanes.sign_ins, self._lanes.all], 65_536
            patience = database.STATEMENT_SECONDS
        elif path.startswith(settings.STATIC_URL):  # These open no connection.
            lanes, most = [], 0
        size = 0

        async def receive_in_turn() -> Mapping[str, Any]:
            """Django reads the whole body before it starts a thread, so a slow sender holds no place."""
            nonlocal size, refusal
            message = await receive()
            size += len(message.get("body", b""))
            try:
                if size > most:
                    raise Refused(413, f"The request is larger than the {most:,} bytes that this page takes.")
                if message["type"] == "http.request" and not message.get("more_body"):
                    for lane in lanes:
                        await places.enter_async_context(lane.place())
            except Refused as error:
                refusal = error
                return {"type": "http.disconnect"}  # Django drops the request, and leaves the answer to us.
            return message

        async with AsyncExitStack() as places:
            with database.patience(patience):
                await self._django(scope, receive_in_turn, send)
        if refusal:
            await _answer(refusal, send)


async def _answer(refusal: Refused, send: Send) -> None:
    headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"cache-control", b"no-store")]
    if refusal.status == 503:
        headers.append((b"retry-after", b"5"))
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": refusal.text.encode()})
