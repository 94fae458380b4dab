"""Keeps each stream's operations in order."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class StreamQueues:
    """Tasks begin in the order that they were started, and asyncio's locks are first come, first served."""

    def __init__(self) -> None:
        self._locks: dict[str, asyncio.Lock] = {}
        self._lengths = Counter[str]()
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, operation: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """It runs to its end, even if the caller has gone."""
        self._tasks.add(task := asyncio.create_task(operation))
        task.add_done_callback(self._tasks.discard)
        return asyncio.shield(task)

    @asynccontextmanager
    async def turn(self, queue: str) -> AsyncIterator[None]:
        self._lengths[queue] += 1
        try:
            async with self._locks.setdefault(queue, asyncio.Lock()):
                yield
        finally:
            self._lengths[queue] -= 1
            if not self._lengths[queue]:
                del self._lengths[queue], self._locks[queue]

    def busy(self, queue: str) -> bool:
        return queue in self._locks

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
