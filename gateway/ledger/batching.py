"""Group commit with no timer: what arrives while one statement runs shares the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

In = TypeVar("In")
Out = TypeVar("Out")


class Unavailable(Exception):
    """The database did not answer. With `uncertain`, the statement may have been committed all the same."""

    def __init__(self, *, uncertain: bool = False) -> None:
        self.uncertain = uncertain


class Unstorable(Unavailable):
    """The database answered with an error, as when its disk is full. That may be one row's fault."""


class Batcher(Generic[In, Out]):
    """The weights of a batch's items add up to `most` at most, unless it has only one."""

    def __init__(
        self,
        send: Callable[[list[In]], Awaitable[Sequence[Out]]],
        most: int = 100,
        weight: Callable[[In], int] = lambda item: 1,
    ) -> None:
        self._send, self._most, self._weight = send, most, weight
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
                await self._settle(self._take())
        finally:
            self._task = None

    def _take(self) -> list[tuple[In, asyncio.Future[Out]]]:
        count = total = 0
        for item, _ in self._waiting:
            total += self._weight(item)
            if count and total > self._most:
                break
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    async def _settle(self, batch: list[tuple[In, asyncio.Future[Out]]]) -> None:
        try:
            results = await self._send([item for item, _ in batch])
        except Exception as failure:
            if type(failure) is Unavailable:
                _fail(batch, failure)
                # Those behind would wait out the same timeout, batch after batch.
                _fail(self._waiting, Unavailable())
                self._waiting = []
            elif len(batch) == 1:
                _fail(batch, failure)
            else:  # One bad row must not fail the others.
                for entry in batch:
                    await self._settle([entry])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)


def _fail(batch: Sequence[tuple[object, asyncio.Future[Out]]], failure: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(failure)
