"""One bundle, ready to answer. It is the `Service` of a single server."""

from collections.abc import Awaitable
from typing import TypeVar

import numpy as np

from ...models.classifier.bundle import Bundle
from ...models.images.preprocessing import Decode, Preprocessing
from ...models.schemas.identity import UNNAMED, StreamKey
from ...models.schemas.stream_settings import StreamSettings
from ...models.streams.stream import Stream
from ..contract import Gap, Operation
from .batcher import Job
from .host import Host
from .uploads import PredictRequest

T = TypeVar("T")


class Engine:
    def __init__(self, host: Host, bundle: Bundle) -> None:
        settings, size = host.settings, bundle.manifest.preprocessing
        self.host, self.bundle, self.manifest = host, bundle, bundle.manifest
        self.metrics, self.budget = host.metrics, host.budget
        self.defaults = StreamSettings(method=settings.method)
        runtime = bundle.runtime(settings.device, settings.precision, settings.threads, settings.cuda_speedup)
        self._runtime = runtime
        self.runtime = {"engine": runtime.engine, "device": runtime.device, "precision": runtime.precision}
        self._decode = _device_decoder(size) if "jpeg" in settings.cuda_speedup else size.pixels
        # Whatever is slow or can fail does so now, and not in a request.
        for spread in (True, False):
            runtime(np.zeros((1, size.height, size.width, 3), np.uint8), spread)
        _ = bundle.blanks, bundle.opinions, Stream(bundle, self.defaults, settings.device)
        host.add(bundle)

    async def __aenter__(self) -> "Engine":
        await self.host.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.host.__aexit__()

    def run(self, operation: Operation[T], gap: Gap | None = None) -> Awaitable[T]:
        """It leaves no gap: while the store fails, it answers with the frozen model."""
        return self.host.queues.start(operation.run(self))

    def encode(self, key: StreamKey, request: PredictRequest) -> Job:
        """Starts on the images. Outside any stream, each request takes turns as if it were one."""
        sender = StreamKey(key.owner, f"/{id(request)}") if key.name == UNNAMED else key
        self.host.batcher.start(job := Job(sender, request, self._decode, self._runtime))
        return job

    async def check(self) -> None:
        self.host.check()

    async def exposition(self) -> bytes:
        return await self.host.exposition()


def _device_decoder(preprocessing: Preprocessing) -> Decode:
    from ...models.images.device_jpeg import DeviceDecoder  # it needs torch

    return DeviceDecoder(preprocessing, "cuda")
