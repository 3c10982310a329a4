"""One session with the gateway: its token, and requests that are tried again where that is safe."""

import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import httpx

from agent_reach_client import exactjson
from agent_reach_client.answers import JSON, Answer
from agent_reach_client.errors import AuthenticationFailed, NoAnswer, ReachError, error_for
from agent_reach_client.steps import Exclusive, Invoke, Operation, Send, Sleep

UserToken = str | Callable[[], str | Awaitable[str]]

TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
DELEGATION = "urn:agent-reach:delegation"
LONGEST_PAUSE = 30  # Seconds. A longer Retry-After is the application's to deal with.
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


@dataclass
class Credentials:
    agent: str
    secret: str = field(repr=False)
    fields: dict[str, str]  # The session's user, tenant, scene and scope.
    user_token: UserToken | None = field(repr=False)
    delegation: str | None = field(repr=False)


@dataclass
class Session:
    credentials: Credentials | None  # None for a token that the application gave, which cannot be renewed.
    max_retries: int
    id: str | None
    token: str | None = field(repr=False)
    renew_at: float = 0
    has_called: bool = False

    def rejoin(self, session_id: str | None) -> None:
        """Go on in an earlier session, unless this one has calls of its own or cannot be continued by its id."""
        if self.has_called or self.credentials is None or self.credentials.delegation:
            return
        if session_id and session_id != self.id:
            self.id, self.renew_at = session_id, 0

    def request(self, method: str, path: str, *, key: str | None = None, **options: Any) -> Operation[JSON]:
        """The gateway's JSON, which may be a refusal. `key` is the idempotency key of a call that this makes."""
        if key:
            self.has_called = True
        maybe_accepted = False
        for attempt in range(self.max_retries + 1):
            try:
                reply = yield from self._send_with_token(method, path, options)
            except ReachError as error:
                if maybe_accepted:
                    raise _lost(str(error), key) from error
                raise
            data = _read(reply)
            if data is None and key and not isinstance(reply, NEVER_SENT):
                maybe_accepted = True
            if data is not None and not _is_passing_refusal(data):
                break
            if not (yield from self._pause(reply, attempt)):
                break

        # The refusal of a later try says nothing of the one whose answer was lost.
        if maybe_accepted and (data is None or data.get("status") == "refused"):
            raise _lost(_describe(reply), key)
        if data is None:
            raise NoAnswer(_describe(reply))
        return data

    def fetch(self, method: str, path: str, **options: Any) -> Operation[JSON]:
        """As `request`, but raises where the request itself is refused."""
        data = yield from self.request(method, path, **options)
        if data.get("status") == "refused" and not data["id"]:
            raise error_for(Answer.from_json(data))
        return data

    def post_form(self, path: str, form: dict[str, str]) -> Operation[JSON]:
        """A request that needs the agent's secret, and the user's JWT if there is one."""
        credentials = self.credentials
        if credentials is None:
            raise AuthenticationFailed("This needs the agent's secret, and the client has only a token.")
        form = {"client_id": credentials.agent, "client_secret": credentials.secret, **form}
        if callable(credentials.user_token):
            form["subject_token"] = yield Invoke(credentials.user_token)
        elif credentials.user_token:
            form["subject_token"] = credentials.user_token

        for attempt in range(self.max_retries + 1):
            reply = yield Send("POST", path, {"data": form})
            data = _read(reply)
            if data is not None and reply.status_code not in (429, 503):
                break
            if not (yield from self._pause(reply, attempt)):
                break

        if data is None:
            raise NoAnswer(_describe(reply))
        error = data.get("error")
        if isinstance(error, str):
            if reply.status_code in (429, 503):  # The credentials may be good, so a wait for a call goes on.
                raise NoAnswer(data.get("error_description", error))
            raise AuthenticationFailed(data.get("error_description", error), error)
        if error:
            raise error_for(Answer.from_json(data))
        return data

    def _send_with_token(self, method: str, path: str, options: JSON) -> Operation[httpx.Response | httpx.RequestError]:
        token = self.token
        if self.credentials and time.time() >= self.renew_at:
            yield from self._renew(token)
        for last_try in (False, True):
            token = self.token
            headers = options.get("headers", {}) | {"Authorization": f"Bearer {token}"}
            reply: httpx.Response | httpx.RequestError = yield Send(method, path, options | {"headers": headers})
            if isinstance(reply, httpx.RequestError) or reply.status_code != 401:
                return reply
            if self.credentials is None or last_try:
                break
            yield from self._renew(token)
        raise AuthenticationFailed("The gateway does not take this token. It has expired, or its session was ended.")

    def _renew(self, stale: str | None) -> Operation[None]:
        error = yield Exclusive(self._get_token(stale))
        if error:
            raise error

    def _get_token(self, stale: str | None) -> Operation[None]:
        """Get a token for the same session. A new session would undo staff's ending this one, and forget its past."""
        if self.token != stale:  # Another thread or task has just renewed it.
            return
        assert self.credentials
        form = {"grant_type": "client_credentials", **self.credentials.fields}
        if self.credentials.user_token or self.credentials.delegation:
            form["grant_type"] = TOKEN_EXCHANGE
        if self.credentials.delegation:
            if self.token:  # Its token lasts for the whole task, and a second exchange would open a second session.
                raise AuthenticationFailed("The delegated session has expired, or was ended.")
            form |= {"subject_token_type": DELEGATION, "subject_token": self.credentials.delegation}
        elif self.id:
            form["session_id"] = self.id
        issued = yield from self.post_form("/v1/token", form)
        self.id, self.token = issued["session_id"], issued["access_token"]
        self.renew_at = math.inf if self.credentials.delegation else time.time() + issued["expires_in"] * 0.9

    def _pause(self, reply: httpx.Response | httpx.RequestError, attempt: int) -> Operation[bool]:
        """Sleep until the next try. False if there will be none."""
        seconds = min(0.5 * 2**attempt, 8) * random.uniform(1, 1.25)
        if isinstance(reply, httpx.Response):
            if reply.status_code < 500 and reply.status_code != 429:  # Such as the 404 of a wrong address.
                return False
            if reply.headers.get("retry-after", "").isdecimal():
                seconds = int(reply.headers["retry-after"])
        if attempt == self.max_retries or seconds > LONGEST_PAUSE:
            return False
        yield Sleep(seconds)
        return True


def _read(reply: httpx.Response | httpx.RequestError) -> JSON | None:
    """None where the reply leaves open what the gateway did: it is missing, a proxy's, or that of a crash."""
    if isinstance(reply, httpx.RequestError):
        return None
    try:
        data = exactjson.loads(reply.content)
    except ValueError:
        return None
    if not isinstance(data, dict) or reply.status_code == 500:
        return None
    if reply.is_success or "notices" in data or "error_description" in data:
        return data
    return None


def _is_passing_refusal(data: JSON) -> bool:
    """The gateway tries a failing system again itself, so only its own refusals are tried again here."""
    return data.get("status") == "refused" and bool(data["error"]["retryable"])


def _describe(reply: httpx.Response | httpx.RequestError) -> str:
    if isinstance(reply, httpx.RequestError):
        return f"The gateway did not answer ({type(reply).__name__}: {reply})."
    return f"{reply.url.host} answered HTTP {reply.status_code} for {reply.url.path}."


def _lost(cause: str, key: str | None) -> NoAnswer:
    return NoAnswer(f"{cause} The call may have run. Send it again only with the idempotency key {key}.", key)
