"""What a client can do. `Client` and `AsyncClient` run these as their methods."""

import contextlib
import math
import time
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypedDict, Unpack

import httpx

from agent_reach_client import exactjson
from agent_reach_client.answers import JSON, Answer, Status, Tool, known_fields
from agent_reach_client.errors import NoAnswer, PagesMissing, RateLimited, Unavailable, error_for
from agent_reach_client.session import Session
from agent_reach_client.steps import Operation, Sleep

Params = Mapping[str, Any] | None
ResultBudget = bool | int | str  # A size such as "20KB", or True for the one that staff have set.

JSON_HEADERS = {"Content-Type": "application/json"}
LONG_POLL = 25  # Seconds. Many proxies close a connection that is idle for 30.
NOT_WHOLE = "This is not the whole result"  # Begins the notice of a result that lacks a part and has no `next`.


class PageOptions(TypedDict, total=False):
    reason: str
    timeout_ms: int
    retries: int
    schema_version: int
    context: Mapping[str, str | int | Decimal]
    fields: Sequence[str]
    traceparent: str


class CallOptions(PageOptions, total=False):
    idempotency_key: str
    mode: Literal["sync", "async"]
    challenge: str
    result_budget: ResultBudget


class Selection(TypedDict, total=False):
    path: str
    fields: Sequence[str]
    find: str
    offset: int
    line: int
    limit: int
    part: Literal["result", "content", "error"]
    result_budget: ResultBudget


def call(
    session: Session, tool: str, params: Params = None, *, timeout: float | None = None, **options: Unpack[CallOptions]
) -> Operation[Answer]:
    """Make a call, and wait until it has succeeded, for a person too. Any other ending raises a `CallError`."""
    answer = yield from submit(session, tool, params, **options)
    return (yield from wait(session, answer, timeout=timeout, result_budget=options.get("result_budget", False)))


def submit(session: Session, tool: str, params: Params = None, **options: Unpack[CallOptions]) -> Operation[Answer]:
    """As `call`, but a call that is held or queued is returned at once."""
    key = options.get("idempotency_key")
    if key is None:
        key = str(uuid.uuid4())
    body: JSON = {"tool": tool, "params": params, **options, "idempotency_key": key}
    headers = dict(JSON_HEADERS)
    if traceparent := body.pop("traceparent", None):
        headers["traceparent"] = traceparent

    data = yield from session.request("POST", "/v1/calls", key=key, content=_encode(body), headers=headers)
    answer = Answer.from_json(data)
    if answer.status != "succeeded" and not answer.is_open:
        raise error_for(answer)
    return answer


def wait(
    session: Session, call: Answer | str, *, timeout: float | None = None, result_budget: ResultBudget = False
) -> Operation[Answer]:
    """Wait until a call has succeeded. Any other ending raises a `CallError`, and `timeout` seconds `StillWaiting`."""
    answer = yield from follow(session, call, timeout, result_budget)
    if answer.status != "succeeded":
        raise error_for(answer)
    return answer


def follow(
    session: Session, call: Answer | str, timeout: float | None, result_budget: ResultBudget
) -> Operation[Answer]:
    """A call's answer once it has ended, or when the time is up."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    if isinstance(call, Answer):
        answer = call
    else:
        answer = yield from get(session, call, result_budget=result_budget)

    while answer.is_open and time.monotonic() < deadline:
        asked_at = time.monotonic()
        seconds = max(0, min(LONG_POLL, deadline - asked_at))
        # A person can take days, and the call outlives a restart of the gateway.
        with contextlib.suppress(NoAnswer, RateLimited, Unavailable):
            answer = yield from _poll(session, answer, seconds, result_budget)
        if answer.is_open:  # A gateway that is stopping answers at once.
            yield Sleep(max(0, min(asked_at + 1, deadline) - time.monotonic()))
    return answer


def get(session: Session, call: Answer | str, *, result_budget: ResultBudget = False) -> Operation[Answer]:
    """A call as it stands now, whatever its status."""
    return (yield from _poll(session, call, 0, result_budget))


def _poll(session: Session, call: Answer | str, seconds: float, result_budget: ResultBudget) -> Operation[Answer]:
    query: JSON = {"wait": f"{seconds:.3f}"}
    if result_budget:
        query["result_budget"] = result_budget
    return Answer.from_json((yield from session.fetch("GET", _path(call), params=query)))


def read(session: Session, call: Answer | str, **selection: Unpack[Selection]) -> Operation[Answer]:
    """A part of a stored result, without calling the system again. Each entry of `cut["rest"]` is a selection."""
    return (yield from read_selection(session, call, selection))


def read_selection(session: Session, call: Answer | str, selection: Mapping[str, Any]) -> Operation[Answer]:
    data = yield from session.fetch("POST", f"{_path(call)}/result", content=_encode(selection), headers=JSON_HEADERS)
    return Answer.from_json(data)


def cancel(session: Session, call: Answer | str) -> Operation[Answer]:
    """Withdraw a call that has not started. Its status is `cancelled`, unless it was too late."""
    return Answer.from_json((yield from session.fetch("POST", f"{_path(call)}/cancel")))


def confirm(session: Session, call: Answer | str, decision: Literal["show", "confirm", "decline"]) -> Operation[JSON]:
    """Pass on the user's word about a call that waits for it. Gives its `status` and final `params`."""
    form: dict[str, str] = {"decision": decision}
    if session.credentials and "user" in session.credentials.fields:
        form["user"] = session.credentials.fields["user"]
    return (yield from session.post_form(f"{_path(call)}/confirm", form))


def tools(session: Session, q: str = "", *, domain: str = "", team: str = "") -> Operation[list[Tool]]:
    """Every tool that this session may call, or with `q` those that match, best first."""
    found = yield from list_all(session, "/v1/tools", q=q, domain=domain, team=team, limit="500")
    return [Tool(**known_fields(Tool, tool)) for tool in found]


def calls(session: Session, *, status: Status | None = None, idempotency_key: str = "") -> Operation[list[Answer]]:
    """The caller's own calls, newest first."""
    found = yield from list_all(session, "/v1/calls", status=status or "", idempotency_key=idempotency_key)
    return [Answer.from_json(each) for each in found]


def facts(session: Session) -> Operation[list[JSON]]:
    """The facts that this session's calls have given, newest first."""
    return (yield from list_all(session, "/v1/facts"))


def request_access(session: Session, tool: str, reason: str) -> Operation[None]:
    """Ask staff for a tool."""
    yield from session.fetch("POST", "/v1/access-requests", json={"tool": tool, "reason": reason})


def list_all(session: Session, path: str, **filters: str) -> Operation[list[JSON]]:
    query = {name: value for name, value in filters.items() if value}
    found = []
    while True:
        page = yield from session.fetch("GET", path, params=query)
        found += page["results"]
        if not page["next"]:
            return found
        # `next` has the gateway's public address, which may not be the one that this client trusts with its token.
        query["cursor"] = httpx.URL(page["next"]).params["cursor"]


class Pager:
    """Walks through the pages of one tool's result."""

    def __init__(self, tool: str, params: Params, options: PageOptions) -> None:
        self.tool, self.params, self.options = tool, params, options
        self.has_more = True
        self._asked: set[str] = set()
        self._dead_end = ""

    def next_page(self, session: Session) -> Operation[Answer]:
        if self._dead_end:
            raise PagesMissing(f"{self.tool}: {self._dead_end}")
        asked = exactjson.dumps(self.params)
        if asked in self._asked:
            raise PagesMissing(f"The pages of {self.tool} lead back to one that was already read.")
        self._asked.add(asked)
        answer = yield from call(session, self.tool, self.params, **self.options)
        if answer.next:
            self.params = answer.next["params"]
        else:
            self._dead_end = " ".join(notice for notice in answer.notices if notice.startswith(NOT_WHOLE))
            self.has_more = bool(self._dead_end)
        return answer


def _encode(body: Mapping[str, Any]) -> bytes:
    # A model can write half of a surrogate pair. As an escape it reaches the gateway, which says what is wrong.
    return exactjson.dumps(body).encode(errors="backslashreplace")


def _path(call: Answer | str) -> str:
    call_id = call.id if isinstance(call, Answer) else call
    try:
        return f"/v1/calls/{uuid.UUID(call_id)}"
    except ValueError:
        raise ValueError(f"{call_id!r} is not the id of a call.") from None
