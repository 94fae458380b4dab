"""Decodes and encodes the images of all requests, on one thread for each core."""

import math
import threading
import time
from collections import deque

import numpy as np

from ...models.encoders.runtime import BATCH, Runtime, rounded
from ...models.images.preprocessing import Decode
from ..metrics.server import Metrics
from .job import Job, Outbox
from .uploads import PredictRequest

_Image = tuple[Job, int]
HOLD_SECONDS = 0.03  # of decoding, after which the last batch's answers go out anyway


class Batcher:
    """A thread takes its share of what is waiting, and never waits for more. So a lone image stays on one thread."""

    def __init__(self, decode: Decode, runtime: Runtime, threads: int, metrics: Metrics) -> None:
        self._decode, self._runtime, self._metrics = decode, runtime, metrics
        self._undecoded: deque[_Image] = deque()
        self._decoded: deque[_Image] = deque()
        self._unfinished = 0  # images, in either queue or in hand
        self._free_lanes = runtime.lanes
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        metrics.queues.labels("encoder").set_function(lambda: self._unfinished)
        self.threads = [threading.Thread(target=self._work, name="encoder", daemon=True) for _ in range(threads)]
        for thread in self.threads:
            thread.start()

    def start(self, ask: PredictRequest) -> Job:
        ask.lease.take(ask.lease.image * len(ask.uploads))
        job = Job(ask)
        with self._changed:
            self._undecoded.extend((job, i) for i in range(job.size))
            self._unfinished += job.size
            self._changed.notify(job.size)
        return job

    def close(self) -> None:
        """Finishes only the images that are in hand."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self.threads:
            thread.join()

    def _work(self) -> None:
        # The loop's work would fight this thread's decoding for the GIL, so it is woken as the next run starts.
        outbox = Outbox()
        while True:
            with self._changed:
                if self._undecoded and not self._closed:
                    outbox.send_within(HOLD_SECONDS)
                else:
                    outbox.send()
                self._changed.wait_for(lambda: self._undecoded or (self._decoded and self._free_lanes) or self._closed)
                if self._closed:
                    return
                # Even with a batch ready it decodes one, or new requests would wait for all of a large one.
                batch_is_ready = self._free_lanes and len(self._decoded) >= self._runtime.batch
                turns = 1 if batch_is_ready else self._share(len(self._undecoded), len(self.threads))
            for _ in range(turns):
                self._decode_next(outbox)
            self._encode_next(outbox)

    def _share(self, images: int, takers: int) -> int:
        return min(self._runtime.batch, math.ceil(images / takers))

    def _decode_next(self, outbox: Outbox) -> None:
        with self._changed:
            if not self._undecoded:  # another thread was quicker
                return
            job, i = self._undecoded.popleft()
            given_up = bool(job.failures)
        try:
            pixels = None if given_up else job.ask.uploads[i].pixels(self._decode, i, job.ask.lease)
        except Exception as error:
            pixels = None
            job.fail(i, error)
        with self._changed:
            job.pixels[i] = pixels
            if len(job.pixels) < job.size:
                return
            job.decoded = time.perf_counter()
            if not job.failures:  # one bad image refuses the rest, before any is encoded
                return self._queue(job, 0)
        self._end([job], outbox)

    def _queue(self, job: Job, start: int) -> None:
        """A part at a time, so that other requests need not wait for all of a large one."""
        part = [(job, i) for i in range(start, min(start + BATCH, job.size))]
        self._decoded.extend(part)
        self._changed.notify(max(0, len(part) - 1))

    def _encode_next(self, outbox: Outbox) -> None:
        with self._changed:
            if not (self._decoded and self._free_lanes):
                return outbox.send()
            share = self._share(len(self._decoded) + len(self._undecoded), self._runtime.lanes)
            batch = [self._decoded.popleft() for _ in range(min(share, len(self._decoded)))]
            self._free_lanes -= 1
            for job, i in batch:
                if (i + 1) % BATCH == 0:
                    self._queue(job, i + 1)
            if self._decoded:
                self._changed.notify()
            # While each image could have two cores, spreading it answers sooner. Past that, it only wastes time.
            spread = 2 * self._unfinished <= self._runtime.lanes
        self._metrics.batch_size.observe(len(batch))
        try:
            pixels = np.array([job.pixels[i] for job, i in batch])
            outbox.send()
            features = list(rounded(self._runtime(pixels, spread)))
        except Exception as error:
            features = [None] * len(batch)
            for job, i in batch:
                job.fail(i, error)
        with self._changed:
            self._free_lanes += 1
            self._changed.notify(bool(self._decoded))  # this thread has the streams' work to do first
            for (job, i), own in zip(batch, features, strict=True):
                job.features[i] = own
            whole = list(dict.fromkeys(job for job, _ in batch if len(job.features) == job.size))
        self._end(whole, outbox)

    def _end(self, jobs: list[Job], outbox: Outbox) -> None:
        for job in jobs:
            if delivery := job.end():
                outbox.add(job.loop, delivery)
        with self._changed:
            self._unfinished -= sum(job.size for job in jobs)
