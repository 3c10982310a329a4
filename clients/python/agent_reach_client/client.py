"""The sync and async clients. They only carry out the steps of `operations`."""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

import httpx

from agent_reach_client import operations
from agent_reach_client.answers import Answer
from agent_reach_client.errors import ReachError
from agent_reach_client.operations import PageOptions, Pager, Params
from agent_reach_client.session import Credentials, Session, UserToken
from agent_reach_client.steps import Exclusive, Invoke, Operation, Send, Sleep, Step

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

TIMEOUT = httpx.Timeout(70, connect=10)


class BaseClient(Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str | None = None,
        agent: str | None = None,
        secret: str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
        scene: str | None = None,
        scope: Sequence[str] | None = None,
        user_token: UserToken | None = None,
        delegation: str | None = None,
        session_id: str | None = None,
        token: str | None = None,
        max_retries: int = 4,
        http: Http | None = None,
    ) -> None:
        """One session: one agent, on one task, for one user and tenant. Nothing is sent until it is first used.

        `url`, `agent` and `secret` default to REACH_URL, REACH_AGENT and REACH_SECRET.
        """
        self._url = _setting("url", url).rstrip("/")
        if not self._url.startswith(("http://", "https://")):
            raise ValueError("The gateway's URL starts with https:// or http://.")
        if max_retries < 0:
            raise ValueError("`max_retries` is 0 or more.")

        if scope is not None and not isinstance(scope, str):
            scope = " ".join(scope)
        if scope is not None and not scope.strip():  # OAuth reads an empty field as a missing one.
            raise ValueError("An empty `scope` would allow every granted tool. Name some, or leave it out.")
        named = {"user": user, "tenant": tenant, "scene": scene, "scope": scope}
        fields = {name: value for name, value in named.items() if value is not None}
        if token is None:
            agent, secret = _setting("agent", agent), _setting("secret", secret)
            credentials = Credentials(agent, secret, fields, user_token, delegation)
            self.session = Session(credentials, max_retries, session_id, token=None)
        elif fields or agent or secret or user_token or delegation or session_id:
            raise ValueError("A `token` already has its agent, user, tenant, scene and scope. Give it alone.")
        else:
            self.session = Session(None, max_retries, id=None, token=token.strip())

        self._owns_http = http is None
        self._http: Http = http or self._http_class(timeout=TIMEOUT)
        self._thread_lock, self._task_lock = threading.Lock(), asyncio.Lock()

    @property
    def session_id(self) -> str | None:
        """Known after the first request. Give it to a client in another process to go on with the same task."""
        return self.session.id

    def _request(self, step: Send) -> httpx.Request:
        return self._http.build_request(step.method, self._url + step.path, timeout=self._timeout(), **step.options)

    def _timeout(self) -> httpx.Timeout:
        """An application's own HTTP client often has httpx's default of 5 s, which is less than a long poll."""
        if self._http.timeout.read is not None and self._http.timeout.read <= operations.LONG_POLL:
            return httpx.Timeout(TIMEOUT.read, connect=self._http.timeout.connect)
        return self._http.timeout


def _setting(name: str, given: str | None) -> str:
    variable = f"REACH_{name.upper()}"
    value = os.environ.get(variable, "") if given is None else given
    if not value.strip():
        raise ValueError(f"Give `{name}`, or set {variable}.")
    return value.strip()


def _blocking(operation: Callable[Concatenate[Session, P], Operation[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.run(operation(self.session, *args, **kwargs))

    return method


def _awaitable(
    operation: Callable[Concatenate[Session, P], Operation[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.run(operation(self.session, *args, **kwargs))

    return method


class Client(BaseClient[httpx.Client]):
    """A session with the gateway. Threads may share it."""

    _http_class = httpx.Client

    call = _blocking(operations.call)
    submit = _blocking(operations.submit)
    wait = _blocking(operations.wait)
    get = _blocking(operations.get)
    read = _blocking(operations.read)
    cancel = _blocking(operations.cancel)
    confirm = _blocking(operations.confirm)
    tools = _blocking(operations.tools)
    calls = _blocking(operations.calls)
    facts = _blocking(operations.facts)
    request_access = _blocking(operations.request_access)

    def pages(self, tool: str, params: Params = None, **options: Unpack[PageOptions]) -> Iterator[Answer]:
        """Call a tool for each page of its result, as the loop asks for it."""
        pager = Pager(tool, params, options)
        while pager.has_more:
            yield self.run(pager.next_page(self.session))

    def run(self, operation: Operation[T]) -> T:
        result = None
        while True:
            try:
                step = operation.send(result)
            except StopIteration as done:
                value: T = done.value
                return value
            result = self._do(step)

    def _do(self, step: Step) -> Any:
        match step:
            case Send():
                try:
                    return self._http.send(self._request(step), follow_redirects=False)
                except httpx.RequestError as error:
                    return error
            case Sleep(seconds):
                return time.sleep(seconds)
            case Invoke(function):
                if inspect.iscoroutinefunction(function):
                    raise TypeError("An async `user_token` needs an AsyncClient.")
                return function()
            case Exclusive(operation):
                try:
                    with self._thread_lock:
                        return self.run(operation)
                except ReachError as error:
                    return error

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(BaseClient[httpx.AsyncClient]):
    """A session with the gateway, for asyncio. The tasks of one event loop may share it."""

    _http_class = httpx.AsyncClient

    call = _awaitable(operations.call)
    submit = _awaitable(operations.submit)
    wait = _awaitable(operations.wait)
    get = _awaitable(operations.get)
    read = _awaitable(operations.read)
    cancel = _awaitable(operations.cancel)
    confirm = _awaitable(operations.confirm)
    tools = _awaitable(operations.tools)
    calls = _awaitable(operations.calls)
    facts = _awaitable(operations.facts)
    request_access = _awaitable(operations.request_access)

    async def pages(self, tool: str, params: Params = None, **options: Unpack[PageOptions]) -> AsyncIterator[Answer]:
        """Call a tool for each page of its result, as the loop asks for it."""
        pager = Pager(tool, params, options)
        while pager.has_more:
            yield await self.run(pager.next_page(self.session))

    async def run(self, operation: Operation[T]) -> T:
        result = None
        while True:
            try:
                step = operation.send(result)
            except StopIteration as done:
                value: T = done.value
                return value
            result = await self._do(step)

    async def _do(self, step: Step) -> Any:
        match step:
            case Send():
                try:
                    return await self._http.send(self._request(step), follow_redirects=False)
                except httpx.RequestError as error:
                    return error
            case Sleep(seconds):
                return await asyncio.sleep(seconds)
            case Invoke(function):
                result = function()
                if inspect.isawaitable(result):
                    return await result
                return result
            case Exclusive(operation):
                try:
                    async with self._task_lock:
                        return await self.run(operation)
                except ReachError as error:
                    return error

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
