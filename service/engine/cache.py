"""The streams in memory: the most recently used, within a budget of bytes."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...models.classifier.bundle import Bundle
from ...models.errors import AcclimateError
from ...models.schemas.identity import StreamKey
from ...models.schemas.stream_settings import StreamSettings
from ..metrics.server import Metrics
from ..metrics.streams import MetricsSnapshots
from ..settings import ServerSettings
from ..store import expiry, streams
from ..store.sharding import ShardAssignment
from ..store.writer import Store, committed
from .job import Job
from .private import PrivateEncoders
from .queues import StreamQueues
from .session import Session

T = TypeVar("T")
FEW = 8  # images that an encoder's thread may go on to answer, while the rest of its batch waits


class SessionCache:
    """`apply`, `change` and `erase` must be called in the stream's turn."""

    def __init__(
        self,
        bundle: Bundle,
        share: ShardAssignment,
        store: Store,
        lines: StreamQueues,
        settings: ServerSettings,
        metrics: Metrics,
    ) -> None:
        self._bundle = bundle
        self._store = store
        self._lines = lines
        self._device = settings.device
        self._max_streams = settings.streams_allowed
        self._budget = settings.stream_memory * 1e6
        self._workers = ThreadPoolExecutor(settings.threads, "learner")
        holders = store.submit(partial(streams.with_method, method="retrain-all", share=share), awaited=True).result()
        self.private_encoders = PrivateEncoders(holders, settings.max_retrain_all)
        self._held: OrderedDict[StreamKey, tuple[Session, int]] = OrderedDict()  # with the size counted
        self._size = 0
        self._metrics, self.snapshots = metrics, MetricsSnapshots()
        metrics.watch("streams_in_memory", "Streams in memory.", self._held.__len__)

    async def apply(
        self,
        key: StreamKey,
        operation: Callable[[Session], T],
        create: StreamSettings | None,
        durable: bool,
        after: Job | None = None,
    ) -> tuple[T, Future[None] | None]:
        """Runs the operation off the event loop, `after` its images, and returns its result.

        With that comes the commit to wait for, if it must be `durable` or the store is slow.
        A stream that does not exist is made with the settings `create`, or else refused.
        """
        if after and (key not in self._held or key in self.private_encoders.holders or after.size > FEW):
            await after.finished()  # a bad image makes no stream, and long work holds up no batch
        self._store.check()
        session = await self._session(key, create)
        before = session.counts

        def work() -> tuple[T, Future[None] | None]:
            self._store.check()
            result, awaited = operation(session), durable or not self._store.prompt
            written = self._record(session, awaited)
            return result, written if awaited else None

        try:
            result, written = await ((after and after.then(work)) or self._compute(key, work))
        except Exception as error:
            # A refusal comes before any change. After anything else, only the store can be trusted.
            session.out_of_step |= not isinstance(error, AcclimateError)
            raise
        holders = self.private_encoders.holders
        (holders.add if session.stream.settings.private_encoder else holders.discard)(key)
        self._hold(session)
        self.snapshots.keep(session.snapshot)
        self._metrics.updates.inc(max(0, session.counts["updates"] - before["updates"]))
        self._metrics.fallbacks.inc(session.counts["fallen_back"] > before["fallen_back"])
        return result, written

    async def change(self, key: StreamKey, operation: Callable[[Session], T], create: StreamSettings | None) -> T:
        """As `apply`, but it returns only once all is committed."""
        result, written = await self.apply(key, operation, create, durable=True)
        assert written
        await committed(written)
        return result

    async def erase(self, key: StreamKey) -> None:
        self._drop(key)
        while await self._store.run(expiry.thin, key):
            pass
        await self._store.run(streams.erase, key)
        self.private_encoders.holders.discard(key)
        self.snapshots.drop(key)

    async def save_all(self) -> None:
        """Only a private encoder cannot be replayed, so those go first. The rest is for a quick start."""
        sessions = [session for session, _ in reversed(self._held.values())]
        for session in sorted(sessions, key=lambda held: not held.stream.settings.private_encoder):
            await self._save(session, awaited=True)

    async def _session(self, key: StreamKey, create: StreamSettings | None) -> Session:
        if key in self._held and not self._held[key][0].out_of_step:
            return self._held[key][0]
        self._drop(key)
        wanted = bool(create and create.private_encoder and not await self._store.run(streams.exists, key))
        settings = create.model_dump(mode="json") if create else None
        with self.private_encoders.granted(key, wanted):
            stored = await self._store.run(
                streams.load, key, self._bundle.manifest.fingerprint, settings, self._max_streams
            )
        return await self._compute(key, partial(Session, key, self._bundle, stored, self._device))

    async def _compute(self, key: StreamKey, work: Callable[[], T]) -> T:
        private = self.private_encoders
        return await asyncio.wrap_future((private.worker if key in private.holders else self._workers).submit(work))

    def _record(self, session: Session, awaited: bool) -> Future[None]:
        def check(written: Future[None]) -> None:
            if written.cancelled() or written.exception():
                session.out_of_step = True

        def refuse(_: object) -> None:
            raise AcclimateError("The stream's earlier events were not stored. Try again.", "unavailable")

        write = partial(streams.write, claim=session.claim, entry=session.take_entry())
        written = self._store.submit(refuse if session.out_of_step else write, awaited)
        written.add_done_callback(check)
        return written

    def _hold(self, session: Session) -> None:
        self._drop(session.key)
        self._held[session.key] = session, session.size
        self._size += session.size
        while self._size > self._budget:
            # A private encoder is too costly to put away, and has its own cap.
            shared = (held for held, _ in self._held.values() if held.key not in self.private_encoders.holders)
            idle = (held for held in shared if not self._lines.busy(held.key.queue))
            if not (oldest := next(idle, None)):
                return
            self._drop(oldest.key)
            self._lines.join(oldest.key.queue, partial(self._save, oldest))

    async def _save(self, session: Session, awaited: bool = False) -> None:
        """If the store is failing, the stream's stored events stand in for the snapshot."""
        with suppress(AcclimateError):
            self._store.check()
            session.save()
            written = await self._compute(session.key, partial(self._record, session, awaited))
            if awaited:
                await committed(written)

    def _drop(self, key: StreamKey) -> None:
        if key in self._held:
            self._size -= self._held.pop(key)[1]
