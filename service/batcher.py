"""Runs the images of all requests through the one encoder, together."""

import asyncio
import queue
import threading
from concurrent.futures import Future

import numpy as np

from ..models.arrays import Array
from ..models.runtime import BATCH, Runtime, rounded
from .metrics.server import Metrics

_Waiting = tuple[list[Array], Future[Array]]


class Batcher:
    """An idle encoder starts at once. A batch is whatever arrived while the last one ran."""

    def __init__(self, runtime: Runtime, metrics: Metrics) -> None:
        self._runtime = runtime
        self._metrics = metrics
        self._waiting: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        metrics.queues.labels("encoder").set_function(self._waiting.qsize)
        self.thread = threading.Thread(target=self._work, name="encoder", daemon=True)
        self.thread.start()

    async def encode(self, pixels: list[Array]) -> Array:
        """Rounded features [N, D]."""
        parts = []
        # A part at a time, so that other requests need not wait for all of a large one.
        for start in range(0, len(pixels), BATCH):
            done: Future[Array] = Future()
            done.set_running_or_notify_cancel()
            self._waiting.put((pixels[start : start + BATCH], done))
            parts.append(await asyncio.wrap_future(done))
        return np.concatenate(parts)

    def close(self) -> None:
        self._waiting.put(None)
        self.thread.join()

    def _work(self) -> None:
        batch: list[_Waiting] = []
        while waiting := self._waiting.get():
            if batch and sum(len(pixels) for pixels, _ in [*batch, waiting]) > BATCH:
                self._run(batch)
                batch = []
            batch.append(waiting)
            if self._waiting.empty():
                self._run(batch)
                batch = []

    def _run(self, batch: list[_Waiting]) -> None:
        try:
            features = rounded(self._runtime(np.stack([image for pixels, _ in batch for image in pixels])))
        except Exception as error:
            for _, done in batch:
                done.set_exception(error)
            return
        self._metrics.batch_size.observe(len(features))
        for pixels, done in batch:
            done.set_result(features[: len(pixels)])
            features = features[len(pixels) :]
