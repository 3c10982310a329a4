"""Group commit with no timer: what arrives while one statement runs shares the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

In, Out = TypeVar("In"), TypeVar("Out")


class Unavailable(Exception):
    """The database did not answer. With `uncertain`, the statement may have been committed all the same."""

    def __init__(self, *, uncertain: bool = False) -> None:
        self.uncertain = uncertain


class Batcher(Generic[In, Out]):
    def __init__(self, send: Callable[[list[In]], Awaitable[Sequence[Out]]], most: int = 100) -> None:
        self._send, self._most = send, most
        self._waiting: list[tuple[In, asyncio.Future[Out]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: In) -> asyncio.Future[Out]:
        future: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
                await self._settle(batch)
        finally:
            self._task = None

    async def _settle(self, batch: list[tuple[In, asyncio.Future[Out]]]) -> None:
        try:
            results = await self._send([item for item, _ in batch])
        except Unavailable as failure:
            # Those behind would wait out the same timeout, batch after batch.
            behind, self._waiting = self._waiting, []
            _fail(batch, failure)
            _fail(behind, Unavailable())
        except Exception as failure:
            if len(batch) == 1:
                return _fail(batch, failure)
            for entry in batch:  # One bad row must not fail the others.
                await self._settle([entry])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)


def _fail(batch: Sequence[tuple[object, asyncio.Future[Out]]], failure: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(failure)
