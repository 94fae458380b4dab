"""Keeps each stream's operations in order."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Lines:
    def __init__(self) -> None:
        self._last: dict[str, asyncio.Task[Any]] = {}

    def join(self, line: str, operation: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        """Takes a place at once. The operation runs in its turn, even if the caller has gone."""
        ahead = self._last.get(line)

        async def in_turn() -> T:
            if ahead:
                await asyncio.wait([ahead])
            return await operation()

        def leave(task: asyncio.Task[T]) -> None:
            if self._last[line] is task:
                del self._last[line]

        task = self._last[line] = asyncio.create_task(in_turn())
        task.add_done_callback(leave)
        return asyncio.shield(task)

    def busy(self, line: str) -> bool:
        return line in self._last

    async def drain(self) -> None:
        while self._last:
            await asyncio.wait(list(self._last.values()))
