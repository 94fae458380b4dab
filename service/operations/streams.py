"""Describing, configuring, resetting and erasing one stream."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ...models.schemas.expected_mix import check_expected_mix
from ...models.schemas.identity import StreamKey
from ...models.schemas.reports import StreamReport
from ...models.schemas.stream_settings import StreamSettings
from ..contract import Operation
from ..engine.engine import Engine
from ..engine.session import Session
from ..store import reports, streams

T = TypeVar("T")


@dataclass(frozen=True)
class OnStream(Operation[T]):
    key: StreamKey

    @property
    def queue(self) -> str:
        return self.key.queue

    async def run(self, engine: Engine) -> T:
        async with engine.host.queues.turn(self.queue):
            return await self._in_turn(engine)

    @abstractmethod
    async def _in_turn(self, engine: Engine) -> T: ...

    async def _report(self, engine: Engine) -> StreamReport:
        return await engine.host.store.read(self.key, reports.describe, self.key, engine.manifest.fingerprint)

    async def _refuse_if_locked(self, engine: Engine) -> None:
        await engine.host.store.write(self.key, streams.refuse_if_locked, self.key)


@dataclass(frozen=True)
class Describe(OnStream[StreamReport]):
    async def _in_turn(self, engine: Engine) -> StreamReport:
        await engine.host.store.flush(self.key.owner, self.queue)
        return await self._report(engine)


@dataclass(frozen=True)
class Configure(OnStream[StreamReport]):
    """Makes the stream if it is new."""

    by_operator: bool
    changes: streams.Record
    locked: bool | None = None

    async def _in_turn(self, engine: Engine) -> StreamReport:
        if not self.by_operator:
            await self._refuse_if_locked(engine)
        if_new = StreamSettings.parse(engine.defaults.model_dump() | self.changes)
        check_expected_mix(if_new.expected_mix, engine.manifest.classes)
        sessions, step = engine.host.sessions, partial(Session.configure, changes=self.changes, locked=self.locked)
        with sessions.private_encoders.granted(self.key, "method" in self.changes and if_new.private_encoder):
            await sessions.change(engine.bundle, self.key, step, if_new, self._with_another_method)
        return await self._report(engine)

    def _with_another_method(self, settings: streams.Record) -> streams.Record | None:
        """That forgets what was learnt in any case."""
        changed = settings | self.changes
        return changed if changed.get("method") != settings.get("method") else None


@dataclass(frozen=True)
class Reset(OnStream[StreamReport]):
    by_operator: bool

    async def _in_turn(self, engine: Engine) -> StreamReport:
        if not self.by_operator:
            await self._refuse_if_locked(engine)
        await engine.host.sessions.change(engine.bundle, self.key, Session.reset, rescue=lambda settings: settings)
        engine.metrics.resets.inc()
        return await self._report(engine)


@dataclass(frozen=True)
class Erase(OnStream[None]):
    by_operator: bool

    async def _in_turn(self, engine: Engine) -> None:
        await engine.host.sessions.erase(self.key, even_if_locked=self.by_operator)
