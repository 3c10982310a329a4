"""A system with accounts of its own, and its OAuth service, which rotates refresh tokens and checks PKCE."""

import base64
import hashlib
import secrets
import threading
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.system import System

CLIENT_SECRET = "the-client-secret"


class Provider:
    def __init__(self):
        self.service, self.system = System(), System()
        self.service.reply, self.system.reply = self._token, self._api
        self.lifetime, self.pause = 3600, 0
        self.codes, self.access, self.refresh, self.issued = {}, {}, {}, []
        self._lock = threading.Lock()
        self.auth = {
            "type": "user_oauth2",
            "authorize_url": f"{self.service.url}/authorize",
            "token_url": f"{self.service.url}/token",
            "client_id": "reach",
            "secret": "client_secret",
        }

    def stop(self):
        self.service.stop()
        self.system.stop()

    def consent(self, url, name):
        """Where the browser is sent back to, once `name` has agreed on the page at `url`."""
        asked, code = dict(parse_qsl(urlsplit(url).query)), secrets.token_hex(12)
        self.codes[code] = name, asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def forms(self, grant_type):
        forms = [dict(parse_qsl(seen.body.decode())) for seen in self.service.seen]
        return [form for form in forms if form["grant_type"] == grant_type]

    def issue(self, name):
        access, refresh = f"at-{secrets.token_hex(12)}", f"rt-{secrets.token_hex(12)}"
        self.access[access] = self.refresh[refresh] = name
        self.issued += [access, refresh]
        return {"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime}

    def _token(self, seen):
        form = dict(parse_qsl(seen.body.decode()))
        if seen.headers["Authorization"] != "Basic " + base64.b64encode(f"reach:{CLIENT_SECRET}".encode()).decode():
            return 401, {"error": "invalid_client"}
        time.sleep(self.pause)
        with self._lock:
            if form.get("refresh_token") in self.refresh:
                return self.issue(self.refresh.pop(form["refresh_token"]))
            if form.get("code") in self.codes:
                name, asked = self.codes.pop(form["code"])
                challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
                if (challenge.decode().rstrip("="), form["redirect_uri"]) == (
                    asked["code_challenge"],
                    asked["redirect_uri"],
                ):
                    return self.issue(name)
        return 400, {"error": "invalid_grant"}

    def _api(self, seen):
        token = seen.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.access:
            return 401, {"message": "Who are you?"}
        return {"as": self.access[token], "sent_with": token, "phone": "13912345987"}
