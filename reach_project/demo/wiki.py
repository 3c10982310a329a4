"""A sample system in which each person has an account of their own, with the least OAuth that shows it."""

import html
import secrets
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django.conf import settings

from audit import exactjson

ACCOUNT = "cara.novak"
CONSENT = """<!doctype html><meta name="viewport" content="width=device-width"><title>Sample wiki</title>
<h1>Sample wiki</h1><p>You are logged in here as {account}. Agent-Reach asks to act as you.</p>
<p><a href="{onward}">Authorize</a></p>"""


class Wiki(ThreadingHTTPServer):
    """Listens on a free loopback port. Whoever opens it counts as logged in to its one account."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.say = f"http://127.0.0.1:{self.server_port}", say
        self.code, self.token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.authorized = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    server: Wiki

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if path == "/authorize":
            back = urlencode({"code": self.server.code, "state": dict(parse_qsl(query)).get("state", "")})
            onward = f"{settings.REACH_PUBLIC_URL}/me/accounts/wiki/callback/?{back}"
            self._send(200, "text/html", CONSENT.format(account=ACCOUNT, onward=html.escape(onward)).encode())
        elif path != "/drafts":
            self._json(404, {"error": "There is no such page."})
        elif self.headers.get("Authorization") == f"Bearer {self.server.token}":
            self.server.say(f"wiki saw  GET /drafts as {ACCOUNT}")
            self._json(200, [{"author": ACCOUNT, "title": "How we answer complaints"}])
        else:
            self._json(401, {"error": "Log in first."})

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")))
        if self.path == "/token" and form.get("code") == self.server.code:
            self._json(200, {"access_token": self.server.token, "token_type": "Bearer"})
            self.server.authorized.set()
        else:
            self._json(400, {"error": "invalid_grant"})

    def _json(self, status: int, value: Any) -> None:
        self._send(status, "application/json", exactjson.dumps(value))

    def _send(self, status: int, content_type: str, content: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """The wiki prints its own line."""
