"""Keeps each stream's operations in order."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from ...models.schemas.identity import UNNAMED, OwnerScope, queue_of
from ...models.schemas.reports import Label, LabelStatus

T = TypeVar("T")


class StreamQueues:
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

    async def label(
        self,
        scope: OwnerScope,
        labels: Sequence[Label],
        apply: Callable[[str, list[Label]], Awaitable[list[LabelStatus]]],
    ) -> list[LabelStatus]:
        """Has each line's labels applied in its turn."""
        lines = [scope.key(one.stream or UNNAMED).queue if one.id is None else queue_of(one.id) for one in labels]
        by_line = defaultdict(list)
        for line, label in zip(lines, labels, strict=True):
            by_line[line].append(label)
        results = await asyncio.gather(*(self.join(line, partial(apply, line, own)) for line, own in by_line.items()))
        statuses = dict(zip(by_line, map(iter, results), strict=True))
        return [next(statuses[line]) for line in lines]

    def busy(self, line: str) -> bool:
        return line in self._last

    async def drain(self) -> None:
        while self._last:
            await asyncio.wait(list(self._last.values()))
