"""Answering images."""

import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...models.errors import AcclimateError
from ...models.schemas.identity import UNNAMED, StreamKey
from ...models.schemas.prediction import Prediction
from ...models.schemas.stream_settings import StreamSettings
from ..contract import Operation
from ..engine.engine import Engine
from ..engine.replay import FROZEN
from ..engine.session import Session, earlier_answers, unrecorded_answers
from ..engine.uploads import Encoded, PredictRequest
from ..store import predictions, streams

_Answered = tuple[list[Prediction], Future[None] | None]  # with the commit to wait for, if any


@dataclass(frozen=True)
class Predict(Operation[list[Prediction]]):
    """In a stream or, under the name `UNNAMED`, with the frozen model."""

    key: StreamKey
    request: PredictRequest

    @property
    def queue(self) -> str:
        return self.key.queue

    @property
    def ordered(self) -> bool:
        return self.key.name != UNNAMED

    @property
    def charge(self) -> tuple[str, int]:
        return self.key.owner, self.request.memory

    async def run(self, engine: Engine) -> list[Prediction]:
        host, job = engine.host, engine.encode(self.key, self.request)  # while it waits for its turn
        if not self.ordered:  # so no request waits for another's images
            await job.encoded()
        try:
            async with host.queues.turn(self.queue):
                images = await job.encoded()  # a bad image changes nothing
                answers, written = await self._answer(engine, images)
            host.metrics.time_stages(job.started, job.decoded, job.ended, time.perf_counter())
            if written:
                await host.store.committed(written)
        except AcclimateError as error:
            if error.code != "unavailable":
                raise
            strict = self.key in host.sessions.with_max_error
            answers = await host.learners.run(self.key, unrecorded_answers, self.key, engine.bundle, images, strict)
            host.metrics.unrecorded.inc(job.size)
        host.metrics.predictions.inc(job.size)
        for answer in answers:
            if answer.review_reason:
                host.metrics.reviews.labels(answer.review_reason).inc()
        return answers

    async def _answer(self, engine: Engine, images: Encoded) -> _Answered:
        if row := await self._earlier_reply(engine):
            return await engine.host.learners.run(self.key, earlier_answers, self.key, row, images), None
        step = partial(Session.predict, images=images, thumbnails=bool(engine.host.settings.keep_images))
        durable = bool(self.request.retry_key)  # an answer that a retry may ask for must outlast a crash
        return await engine.host.sessions.answer(engine.bundle, self.key, step, self._if_new(engine), durable)

    async def _earlier_reply(self, engine: Engine) -> Any:
        """Asked of the writer, since the first try may still be on its way there."""
        key, retry_key = self.key, self.request.retry_key
        return retry_key and await engine.host.store.write(key, predictions.earlier_reply, key, retry_key)

    def _if_new(self, engine: Engine) -> StreamSettings | None:
        return FROZEN if self.key.name == UNNAMED else engine.defaults


@dataclass(frozen=True)
class PredictInSequence(Predict):
    """In a stream that lives from its first request to its last."""

    first: bool
    last: bool

    async def run(self, engine: Engine) -> list[Prediction]:
        answers = await super().run(engine)
        if self.first and not self.last and not answers[0].recorded:
            raise AcclimateError("The store is failing, so no sequence can start. Try again.", "unavailable")
        return answers

    async def _answer(self, engine: Engine, images: Encoded) -> _Answered:
        host, key = engine.host, self.key
        if self.first and await host.store.write(key, streams.exists, key) and not await self._earlier_reply(engine):
            await host.sessions.erase(key)
        answered = await super()._answer(engine, images)
        if self.last:
            await host.sessions.erase(key)
        return answered

    def _if_new(self, engine: Engine) -> StreamSettings | None:
        return engine.defaults if self.first else None
