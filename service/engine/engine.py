"""The server without its protocols. It takes and returns plain values."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from ...models.classifier.bundle import Bundle
from ...models.errors import AcclimateError
from ...models.images.preprocessing import Decode, Preprocessing
from ...models.schemas.expected_mix import check_expected_mix
from ...models.schemas.identity import UNNAMED, OwnerScope, StreamKey
from ...models.schemas.prediction import Prediction
from ...models.schemas.reports import Label, LabelStatus, PastPrediction, StreamReport
from ...models.schemas.stream_settings import StreamSettings
from ..metrics.server import Metrics
from ..metrics.streams import StreamGauges
from ..settings import ServerSettings
from ..store import predictions, streams
from ..store.sharding import WHOLE, ShardAssignment
from ..store.writer import Store, committed
from .batcher import Batcher
from .budget import Budget, Lease
from .cache import SessionCache
from .job import Job
from .queues import StreamQueues
from .retention import Retention
from .session import FROZEN, Session, earlier_answers, unrecorded_answers
from .uploads import PredictRequest

T = TypeVar("T")
_Answered = tuple[list[Prediction], Future[None] | None]  # with the commit to wait for, if any


class Engine:
    """The `Service` of one process."""

    def __init__(self, settings: ServerSettings, bundle: Bundle, share: ShardAssignment = WHOLE) -> None:
        self._bundle = bundle
        self.manifest = manifest = bundle.manifest
        self._model = manifest.fingerprint
        runtime = bundle.runtime(settings.device, settings.precision, settings.threads, settings.cuda_speedup)
        self.runtime = {"engine": runtime.engine, "device": runtime.device, "precision": runtime.precision}
        for spread in (True, False):  # warms it up
            runtime(np.zeros((1, manifest.preprocessing.height, manifest.preprocessing.width, 3), np.uint8), spread)
        _ = bundle.blanks, bundle.opinions  # an old bundle's are worked out now, and not in a request
        threadpool_limits(1, "blas")  # the cores are the encoder's
        self._defaults = StreamSettings(method=settings.method)
        self.metrics = metrics = Metrics(manifest)
        self._budget = Budget.watched(settings.request_memory, manifest.preprocessing, metrics)

        self._store = Store(settings.store, metrics)
        register = partial(predictions.register_bundle, model=self._model, classes=manifest.classes)
        self._classes_of = self._store.submit(register, awaited=True).result()
        self._lines = StreamQueues()
        self._sessions = SessionCache(bundle, share, self._store, self._lines, settings, metrics)
        self._retention = Retention(settings, self._model, share, self._store, self._sessions, self._lines)
        decode = (
            _device_decoder(manifest.preprocessing)
            if "jpeg" in settings.cuda_speedup
            else manifest.preprocessing.pixels
        )
        self._batcher = Batcher(decode, runtime, settings.threads, metrics)

    async def __aenter__(self) -> "Engine":
        self._sweeper = asyncio.create_task(self._retention.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sweeper.cancel()
        await self._lines.drain()
        await self._sessions.save_all()
        self._batcher.close()
        self._store.close()

    async def check(self) -> None:
        """A failing store does not stop predictions."""
        threads = (*self._batcher.threads, self._store.thread)
        if dead := [thread.name for thread in threads if not thread.is_alive()] + ["retention"] * self._sweeper.done():
            raise AcclimateError(f"These workers have died: {', '.join(dead)}. Restart the server.", "unavailable")

    async def flush(self) -> None:
        """Lets other processes read all that has been answered."""
        await self._store.run(lambda _: None)

    def lease(self) -> Lease:
        return Lease(self._budget)

    def stream_gauges(self) -> StreamGauges:
        return self._sessions.snapshots.current()

    async def exposition(self) -> bytes:
        gauges = self.stream_gauges()
        return await asyncio.to_thread(lambda: self.metrics.exposition() + gauges.exposition())

    async def predict(self, key: StreamKey, ask: PredictRequest) -> list[Prediction]:
        return await self._predict(key, ask, partial(self._answer, key, create=self._defaults))

    async def predict_in_sequence(
        self, key: StreamKey, ask: PredictRequest, first: bool, last: bool
    ) -> list[Prediction]:
        async def answer(job: Job) -> _Answered:
            await job.finished()  # a bad image ends no sequence
            if first and await self._store.run(streams.exists, key) and not await self._earlier_reply(key, ask):
                await self._sessions.erase(key)
            answered = await self._answer(key, job, self._defaults if first else None)
            if last:
                await self._sessions.erase(key)
            return answered

        answers = await self._predict(key, ask, answer)
        if first and not last and not answers[0].recorded:
            raise AcclimateError("The store is failing, so no sequence can start. Try again.", "unavailable")
        return answers

    async def label(self, scope: OwnerScope, labels: Sequence[Label]) -> list[LabelStatus]:
        async def in_turn(_: str, labels: list[Label]) -> list[LabelStatus]:
            statuses: list[LabelStatus] = ["unknown_prediction"] * len(labels)
            rows = await self._store.run(predictions.named_by, scope, labels)
            by_stream: dict[StreamKey, dict[int, tuple[Any, str]]] = defaultdict(dict)
            for i, row in enumerate(rows):
                if row and labels[i].true_label in self._classes_of.get(row.model, ()):
                    by_stream[StreamKey(row.owner, row.name)][i] = row, labels[i].true_label
                elif row:
                    statuses[i] = "unknown_class"
            for key, found in by_stream.items():
                count = partial(Session.label, labelled=list(found.values()))
                for i, status in zip(found, await self._sessions.change(key, count, create=None), strict=True):
                    statuses[i] = status
            for status in statuses:
                self.metrics.labels.labels(status).inc()
            return statuses

        return await self._lines.label(scope, labels, in_turn)

    async def configure(
        self, scope: OwnerScope, name: str, changes: dict[str, Any], locked: bool | None
    ) -> StreamReport:
        async def change(key: StreamKey) -> StreamReport:
            if_new = StreamSettings.parse(self._defaults.model_dump() | changes)
            check_expected_mix(if_new.expected_mix, self.manifest.classes)
            with self._sessions.private_encoders.granted(key, "method" in changes and if_new.private_encoder):
                await self._sessions.change(key, partial(Session.configure, changes=changes, locked=locked), if_new)
            return await self._store.run(streams.describe, key, self._model)

        return await self._unless_locked(scope, name, change)

    async def reset(self, scope: OwnerScope, name: str) -> StreamReport:
        async def change(key: StreamKey) -> StreamReport:
            await self._sessions.change(key, Session.reset, create=None)
            self.metrics.resets.inc()
            return await self._store.run(streams.describe, key, self._model)

        return await self._unless_locked(scope, name, change)

    async def erase(self, scope: OwnerScope, name: str) -> None:
        await self._unless_locked(scope, name, self._sessions.erase)

    async def describe(self, key: StreamKey) -> StreamReport:
        return await self._lines.join(key.queue, lambda: self._store.run(streams.describe, key, self._model))

    async def streams(self, scope: OwnerScope, after: str, limit: int) -> tuple[list[StreamReport], str | None]:
        return await self._store.run(streams.page, scope.only, self._model, after, limit)

    async def predictions(
        self, scope: OwnerScope, id: str | None, stream: str | None, ref: str | None, after: int, limit: int
    ) -> tuple[list[PastPrediction], int | None]:
        return await self._store.run(predictions.page, scope.only, id, stream, ref, after, limit)

    async def _predict(
        self, key: StreamKey, ask: PredictRequest, answer: Callable[[Job], Awaitable[_Answered]]
    ) -> list[Prediction]:
        job = self._batcher.start(ask)  # while it waits for its turn
        if key.name == UNNAMED:  # order does not matter here, so no request waits for another's images
            await job.finished()
        try:
            answers, written = await self._lines.join(key.queue, partial(answer, job))
            self.metrics.time_stages(job.started, job.decoded, job.ended, time.perf_counter())
            if written:
                await committed(written)
        except AcclimateError as error:
            if error.code != "unavailable":
                raise
            answers = await asyncio.to_thread(unrecorded_answers, key, self._bundle, await job.finished())
            self.metrics.unrecorded.inc(job.size)
        self.metrics.predictions.inc(job.size)
        return answers

    async def _answer(self, key: StreamKey, job: Job, create: StreamSettings | None) -> _Answered:
        if row := await self._earlier_reply(key, job.ask):
            return await asyncio.to_thread(earlier_answers, row, await job.finished()), None
        return await self._sessions.apply(
            key,
            lambda session: session.predict(job.result()),
            FROZEN if key.name == UNNAMED else create,
            durable=bool(job.ask.retry_key),  # an answer that a retry may ask for must outlast a crash
            after=job,
        )

    async def _earlier_reply(self, key: StreamKey, ask: PredictRequest) -> Any:
        return ask.retry_key and await self._store.run(predictions.earlier_reply, key, ask.retry_key)

    async def _unless_locked(self, scope: OwnerScope, name: str, change: Callable[[StreamKey], Awaitable[T]]) -> T:
        key = scope.key(name)

        async def in_turn() -> T:
            if not scope.operator:
                await self._store.run(streams.refuse_if_locked, key)
            return await change(key)

        return await self._lines.join(key.queue, in_turn)


def _device_decoder(preprocessing: Preprocessing) -> Decode:
    from ...models.images.device_jpeg import DeviceDecoder  # it needs torch

    return DeviceDecoder(preprocessing, "cuda")
