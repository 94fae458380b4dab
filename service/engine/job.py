"""A request's images on their way to being features."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ...models.errors import AcclimateError
from .uploads import Encoded, PredictRequest

T = TypeVar("T")
Delivery = Callable[[], None]  # for the event loop to call


class Job:
    """Threads fill it in, an image at a time. One coroutine at a time may wait for it."""

    def __init__(self, ask: PredictRequest) -> None:
        self.ask = ask
        self.size = len(ask.uploads)
        # Each by the image's place in the request. After a failure, an image may be given up with None.
        self.pixels: dict[int, Any] = {}
        self.features: dict[int, Any] = {}
        self.failures: dict[int, Exception] = {}
        self.started = self.decoded = self.ended = time.perf_counter()
        self.loop = asyncio.get_running_loop()
        self._over = False
        self._sequel: tuple[Callable[[], Any], asyncio.Future[Any]] | None = None
        self._lock = threading.Lock()

    def fail(self, image: int, error: Exception) -> None:
        self.failures[image] = _detached(error)

    def result(self) -> Encoded:
        if self.failures:
            raise _detached(self.failures[min(self.failures)])
        order = range(self.size)
        return Encoded(self.ask, [self.pixels[i] for i in order], np.array([self.features[i] for i in order]))

    async def finished(self) -> Encoded:
        if waiting := self.then(lambda: None):
            await waiting
        return self.result()

    def then(self, work: Callable[[], T]) -> asyncio.Future[T] | None:
        """Has the thread that ends the job go on to this work, which saves two hand-overs. None if it is too late."""
        with self._lock:
            if self._over:
                return None
            self._sequel = work, (done := self.loop.create_future())
        return done

    def end(self) -> Delivery | None:
        self.ended = time.perf_counter()
        with self._lock:
            self._over, sequel, self._sequel = True, self._sequel, None
        if not sequel:
            return None
        work, done = sequel
        try:
            return partial(_unless_cancelled, done, done.set_result, work())
        except Exception as error:
            return partial(_unless_cancelled, done, done.set_exception, _detached(error))


class Outbox:
    """One thread's deliveries, for which the event loop is woken once. Only the loop takes them out."""

    _loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        self._waiting: deque[Delivery] = deque()

    def add(self, loop: asyncio.AbstractEventLoop, delivery: Delivery) -> None:
        self._loop = loop
        self._waiting.append(delivery)

    def send(self) -> None:
        if self._waiting:
            self._loop.call_soon_threadsafe(self._deliver)

    def send_within(self, seconds: float) -> None:
        if self._waiting:
            self._loop.call_soon_threadsafe(self._loop.call_later, seconds, self._deliver)

    def _deliver(self) -> None:
        while self._waiting:
            self._waiting.popleft()()


def _detached(error: Exception) -> Exception:
    """A refusal, without the traceback that would keep its request in memory until the next full collection."""
    return AcclimateError(str(error), error.code) if isinstance(error, AcclimateError) else error


def _unless_cancelled(future: asyncio.Future[Any], settle: Callable[[Any], None], outcome: object) -> None:
    if not future.cancelled():
        settle(outcome)
