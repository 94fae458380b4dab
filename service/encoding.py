"""From a request's uploads to their features."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..models.images import Preprocessing
from ..models.runtime import Runtime, cores
from .batcher import Batcher
from .metrics.server import Metrics
from .uploads import Ask, Encoded


class Encoding:
    def __init__(self, runtime: Runtime, preprocessing: Preprocessing, metrics: Metrics) -> None:
        blank = np.zeros((1, preprocessing.height, preprocessing.width, 3), np.uint8)
        runtime(blank)  # warms it up
        self._preprocessing = preprocessing
        self._decoders = ThreadPoolExecutor(cores(), "decoder")
        self.batcher = Batcher(runtime, metrics)
        self._stages = metrics.stages

    def start(self, ask: Ask) -> asyncio.Task[Encoded]:
        ask.lease.take(ask.lease.image * len(ask.uploads))
        return asyncio.create_task(self._encode(ask))

    def close(self) -> None:
        self.batcher.close()

    async def _encode(self, ask: Ask) -> Encoded:
        decoding = [
            self._decoders.submit(upload.pixels, self._preprocessing, i, ask.lease)
            for i, upload in enumerate(ask.uploads)
        ]
        try:
            with self._stages.labels("decode").time():
                pixels = [await asyncio.wrap_future(image) for image in decoding]
        finally:
            for image in decoding:  # one bad image refuses the rest
                image.cancel()
        with self._stages.labels("encode").time():
            return Encoded(ask, pixels, await self.batcher.encode(pixels))
