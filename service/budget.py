"""One budget for the bytes and pixels of all the requests in flight."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..models.errors import AcclimateError

# What things cost, in bytes.
BODY_BYTE = 3  # as it arrives, joined, and parsed
JSON_VALUE = 200
DECODED_PIXEL = 8  # as decoded, and converted
IMAGE = 1_000_000  # at least: more than most need, so that the budget bounds the queue's length too


class Budget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self.decoding = 0
        self.changed = threading.Condition()


class Lease:
    """One request's part of the budget. It is taken before the memory is spent, and returned on leaving."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held = 0

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        with self._budget.changed:
            self._budget.used -= self._held
            self._budget.changed.notify_all()

    def check(self, size: int) -> None:
        budget = self._budget
        limit = f"the server's budget of {budget.size / 1e6:,.0f} MB for requests in flight (--request-memory)"
        if self._held + size > budget.size:
            raise AcclimateError(f"This request alone is over {limit}. Split it, or send smaller images.", "too_large")
        if budget.used + size > budget.size:
            raise AcclimateError(f"Other requests have used up {limit}. Try again.", "overloaded")

    def take(self, size: int) -> None:
        with self._budget.changed:
            self.check(size)
            self._budget.used += size
            self._held += size

    @contextmanager
    def decoding(self, pixels: int) -> Iterator[None]:
        """For a decoder's thread. It waits for other decoders, which soon give their memory back."""
        budget, size = self._budget, DECODED_PIXEL * pixels
        with budget.changed:
            budget.changed.wait_for(lambda: budget.used + size <= budget.size or not budget.decoding)
            self.check(size)
            budget.used += size
            budget.decoding += 1
        try:
            yield
        finally:
            with budget.changed:
                budget.used -= size
                budget.decoding -= 1
                budget.changed.notify_all()
