"""One budget for the bytes and pixels of all the requests in flight."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ...models.errors import AcclimateError
from ...models.images.preprocessing import Preprocessing
from ..metrics.server import Metrics

# What things cost, in bytes.
BODY_BYTE = 3  # as it arrives, joined, and parsed
JSON_VALUE = 200
DECODED_PIXEL = 8  # as decoded, and converted
IMAGE = 1_000_000  # at least: more than most need, so that the budget bounds the queue's length too


class Budget:
    def __init__(self, size: int, image_bytes: int = 0) -> None:
        self.size = size
        self.image = max(IMAGE, 2 * image_bytes)
        self.used = 0
        self.decoding = 0
        self.changed = threading.Condition()

    @classmethod
    def watched(cls, megabytes: float, preprocessing: Preprocessing, metrics: Metrics) -> "Budget":
        budget = cls(int(megabytes * 1e6), 3 * preprocessing.height * preprocessing.width)
        metrics.watch("request_memory_bytes", "The budget in use by requests in flight.", lambda: budget.used)
        metrics.watch("request_memory_limit_bytes", "The whole of that budget.", lambda: budget.size)
        return budget


class Lease:
    """One request's part of the budget. It is taken before the memory is spent, and returned on leaving."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held = self._credit = 0
        self.image = budget.image

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        with self._budget.changed:
            self._budget.used -= self._held
            self._budget.changed.notify_all()

    def check(self, size: int, beside_others: bool = True) -> None:
        budget = self._budget
        limit = f"the server's budget of {budget.size / 1e6:,.0f} MB for requests in flight (--request-memory)"
        if self._held + size > budget.size:
            raise AcclimateError(f"This request alone is over {limit}. Split it, or send smaller images.", "too_large")
        if beside_others and budget.used + size > budget.size:
            raise AcclimateError(f"Other requests have used up {limit}. Try again.", "overloaded")

    def take(self, size: int) -> None:
        covered = min(size, self._credit)
        self._credit -= covered
        if size := size - covered:
            with self._budget.changed:
                self.check(size)
                self._budget.used += size
                self._held += size

    async def reserve(self, size: int) -> None:
        """Waits for room, and holds it for the next takes. What could never fit is left for those to refuse."""
        while size <= self._budget.size:
            try:
                self.take(size)
                self._credit = size
            except AcclimateError:
                await asyncio.sleep(0.02)
            else:
                return

    @contextmanager
    def decoding(self, pixels: int) -> Iterator[None]:
        """For a decoder's thread. It waits for room, but one decoder may always run: what was let in is not shed."""
        budget, size = self._budget, DECODED_PIXEL * pixels
        with budget.changed:
            budget.changed.wait_for(lambda: budget.used + size <= budget.size or not budget.decoding)
            self.check(size, beside_others=False)
            budget.used += size
            budget.decoding += 1
        try:
            yield
        finally:
            with budget.changed:
                budget.used -= size
                budget.decoding -= 1
                budget.changed.notify_all()
