"""The server without its protocols. It takes and returns plain values."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..models.bundle import Bundle
from ..models.identity import UNNAMED, StreamKey, line_of
from ..models.prediction import Detail, FrozenQuery, Prediction
from ..models.reports import Label, LabelStatus, PastPrediction, StreamReport
from ..models.runtime import cores
from ..models.stream_settings import StreamSettings
from .batcher import Batcher
from .lines import Lines
from .metrics import Metrics
from .session import Session
from .sessions import Sessions
from .settings import ServerSettings
from .store import predictions, streams
from .store.writer import Store
from .uploads import Encoded, Upload


class Engine:
    """Each operation on a stream joins that stream's line before its first `await`."""

    def __init__(self, settings: ServerSettings) -> None:
        self.bundle = Bundle.read(settings.bundle)
        manifest = self.bundle.manifest
        self.model = manifest.fingerprint
        self.runtime = self.bundle.runtime(settings.device, settings.precision)
        self.runtime(np.zeros((1, manifest.preprocessing.height, manifest.preprocessing.width, 3), np.uint8))
        threadpool_limits(1, "blas")  # the cores are the encoder's
        self._defaults = StreamSettings(method=settings.method)

        self._store = Store(settings.store)
        register = partial(predictions.register_bundle, model=self.model, classes=manifest.classes)
        self._classes_of = self._store.submit(register, awaited=True).result()
        self._decoders = ThreadPoolExecutor(cores(), "decoder")
        self._lines = Lines()
        self._sessions = Sessions(self.bundle, self._store, self._lines, settings)
        self.metrics = Metrics(manifest)
        self._batcher = Batcher(self.runtime, self.metrics.batch_size.observe)

    async def close(self) -> None:
        await self._lines.drain()
        self._sessions.save_all()
        self._batcher.close()
        self._store.close()

    async def exposition(self) -> bytes:
        return await asyncio.to_thread(self.metrics.exposition, self._sessions.most_recent_first())

    async def predict(self, owner: str, uploads: Sequence[Upload], query: FrozenQuery) -> list[Prediction]:
        """With the frozen model. Order does not matter here, so no request waits for another's images."""
        answer = partial(Session.predict, images=await self._encode(uploads), detail=query, rule=query)
        key = StreamKey(owner, UNNAMED)
        frozen = StreamSettings(method="frozen")
        return await self._lines.join(key.line, lambda: self._sessions.apply(key, answer, frozen, durable=False))

    async def predict_in_stream(self, key: StreamKey, uploads: Sequence[Upload], detail: Detail) -> list[Prediction]:
        encoding = asyncio.create_task(self._encode(uploads))  # while it waits for its turn

        async def in_turn() -> list[Prediction]:
            answer = partial(Session.predict, images=await encoding, detail=detail, rule=None)
            return await self._sessions.apply(key, answer, self._defaults, durable=False)

        return await self._lines.join(key.line, in_turn)

    async def label(self, owner: str, labels: Sequence[Label]) -> list[LabelStatus]:
        by_line = defaultdict(list)
        for i, label in enumerate(labels):
            by_line[StreamKey(owner, label.stream or UNNAMED).line if label.id is None else line_of(label.id)].append(i)
        statuses: list[LabelStatus] = ["unknown_prediction"] * len(labels)

        async def in_turn(indices: list[int]) -> None:
            rows = await self._store.run(predictions.named_by, owner, [labels[i] for i in indices])
            by_stream: dict[str, dict[int, tuple[Any, str]]] = defaultdict(dict)
            for i, row in zip(indices, rows, strict=True):
                if row and labels[i].true_label in self._classes_of[row.model]:
                    by_stream[row.name][i] = row, labels[i].true_label
                elif row:
                    statuses[i] = "unknown_class"
            for name, found in by_stream.items():
                count = partial(Session.label, labelled=list(found.values()))
                results = await self._sessions.apply(StreamKey(owner, name), count, create=None, durable=True)
                for i, status in zip(found, results, strict=True):
                    statuses[i] = status

        await asyncio.gather(*(self._lines.join(line, partial(in_turn, own)) for line, own in by_line.items()))
        for status in statuses:
            self.metrics.labels.labels(status).inc()
        return statuses

    async def configure(self, key: StreamKey, changes: dict[str, Any]) -> StreamReport:
        async def in_turn() -> StreamReport:
            if_new = StreamSettings.parse(self._defaults.model_dump() | changes)
            if "method" in changes and if_new.private_encoder:
                self._sessions.private_encoders.grant(key)
            return await self._change(key, partial(Session.configure, changes=changes), if_new)

        return await self._lines.join(key.line, in_turn)

    async def reset(self, key: StreamKey) -> StreamReport:
        return await self._lines.join(key.line, lambda: self._change(key, Session.reset, create=None))

    async def erase(self, key: StreamKey) -> None:
        await self._lines.join(key.line, lambda: self._sessions.erase(key))

    async def describe(self, key: StreamKey) -> StreamReport:
        return await self._lines.join(key.line, lambda: self._store.run(streams.describe, key, self.model))

    async def streams(self, owner: str, after: str | None, limit: int) -> tuple[list[StreamReport], str | None]:
        """A page in order of name, and where the next starts if there is one."""
        found = await self._store.run(streams.page, owner, self.model, after, limit + 1)
        return found[:limit], found[limit - 1].name if len(found) > limit else None

    async def predictions(
        self, owner: str, id: str | None, stream: str | None, ref: str | None, after: int, limit: int
    ) -> tuple[list[PastPrediction], int | None]:
        return await self._store.run(predictions.page, owner, id, stream, ref, after, limit)

    async def _change(
        self, key: StreamKey, operation: Callable[[Session], None], create: StreamSettings | None
    ) -> StreamReport:
        await self._sessions.apply(key, operation, create, durable=True)
        return await self._store.run(streams.describe, key, self.model)

    async def _encode(self, uploads: Sequence[Upload]) -> Encoded:
        preprocessing = self.bundle.manifest.preprocessing
        decoding = [self._decoders.submit(upload.pixels, preprocessing, i) for i, upload in enumerate(uploads)]
        try:
            pixels = [await asyncio.wrap_future(image) for image in decoding]
        finally:
            for image in decoding:  # one bad image refuses the rest
                image.cancel()
        return Encoded([upload.ref for upload in uploads], pixels, await self._batcher.encode(pixels))
