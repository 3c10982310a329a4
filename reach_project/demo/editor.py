"""Plays an employee's editor: it knows only the gateway's URL, has her sign in, and calls the wiki as her."""

import base64
import hashlib
import secrets
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
from django.conf import settings

from audit import exactjson
from reach_project.demo.wiki import Wiki
from registry.adapters.base import JSON

TOOL = "wiki__myDrafts"
TRIES = 20


class Editor(ThreadingHTTPServer):
    """Listens on a free loopback port, where the browser comes back with a code."""

    def __init__(self, wiki: Wiki, say: Callable[[str], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.wiki, self.say = wiki, say
        self.http = httpx.Client(trust_env=False, timeout=30)
        self.state, self._verifier = secrets.token_urlsafe(16), secrets.token_urlsafe(48)
        self._endpoints: JSON = {}
        self._client: dict[str, str] = {}

    def server_close(self) -> None:
        super().server_close()
        self.http.close()

    def sign_in_url(self) -> str:
        gateway = settings.REACH_PUBLIC_URL
        self._endpoints = self.http.get(f"{gateway}/.well-known/oauth-authorization-server").raise_for_status().json()
        back = f"{self.url}/callback"
        metadata = {"client_name": "Demo editor", "redirect_uris": [back], "token_endpoint_auth_method": "none"}
        registered = self.http.post(self._endpoints["registration_endpoint"], json=metadata).raise_for_status().json()
        self._client = {"client_id": registered["client_id"], "redirect_uri": back, "resource": f"{gateway}/mcp"}
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self._verifier.encode()).digest()).decode().rstrip("=")
        query = {"response_type": "code", "state": self.state, "code_challenge": challenge, **self._client}
        return f"{self._endpoints['authorization_endpoint']}?{urlencode(query)}&code_challenge_method=S256"

    def redeem(self, code: str) -> None:
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self._verifier, **self._client}
        issued = self.http.post(self._endpoints["token_endpoint"], data=form).raise_for_status().json()
        self.http.headers["Authorization"] = f"Bearer {issued['access_token']}"

    def call(self) -> JSON:
        """The gateway's answer to one call of the wiki's tool."""
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": TOOL, "arguments": {}}}
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
        reply = self.http.post(f"{settings.REACH_PUBLIC_URL}/mcp", json=message, headers=headers).raise_for_status()
        answer: JSON = reply.json()["result"]["structuredContent"]
        if answer["error"]:
            self.say(f"  {answer['status']:<8} {answer['tool']:<28} {answer['error']['code']}")
        else:
            self.say(f"  allowed  {answer['tool']:<28} {exactjson.dumps(answer['result']).decode()}")
        return answer

    def call_once_linked(self) -> None:
        self.wiki.authorized.wait()
        for _ in range(TRIES):
            time.sleep(0.5)  # The wiki has answered, and the gateway has yet to store its token.
            if not self.call()["error"]:
                return


class _Handler(BaseHTTPRequestHandler):
    server: Editor

    def do_GET(self) -> None:
        editor, url = self.server, urlsplit(self.path)
        query, onward = dict(parse_qsl(url.query)), f"{settings.REACH_PUBLIC_URL}/me/"
        try:
            if url.path == "/":
                onward = editor.sign_in_url()
            elif query.get("state") == editor.state and "code" in query:
                editor.redeem(query["code"])
                editor.say("\nThe editor is signed in, and calls the wiki:")
                if link := (editor.call()["error"] or {}).get("url"):
                    onward = link
                    editor.wiki.authorized.clear()
                    threading.Thread(target=editor.call_once_linked, daemon=True).start()
        except httpx.HTTPError:
            self.send_error(502, f"The sign-in did not work. Begin again at {editor.url}")
            return
        self.send_response(302)
        self.send_header("Location", onward)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line would show the code."""
