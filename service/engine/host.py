"""All that belongs to the process, and that the engines of its bundles share."""

import asyncio
import os
from functools import partial

from threadpoolctl import threadpool_limits

from ...models.classifier.bundle import Bundle
from ...models.errors import AcclimateError
from ..metrics.server import Metrics
from ..settings import ServerSettings
from ..store import predictions
from ..store.sharding import WHOLE, ShardAssignment
from ..store.store import SERVER, Store
from ..workers import Workers
from .batcher import Batcher
from .budget import Budget
from .cache import SessionCache
from .queues import StreamQueues
from .retention import Retention


class Host:
    def __init__(self, settings: ServerSettings, shard: ShardAssignment = WHOLE) -> None:
        self.settings = settings
        # The cores are the encoder's. The variable holds torch to one, if a `retrain-all` stream imports it.
        threadpool_limits(1, "blas")
        os.environ["OMP_NUM_THREADS"] = "1"
        self.metrics = Metrics()
        self.budget = Budget.watched(settings.request_memory, self.metrics)
        self.store = Store(settings.store, self.metrics)
        self.queues = StreamQueues()
        self.batcher = Batcher(settings.threads, self.budget, self.metrics)
        self.learners = Workers("learner", max(settings.threads, settings.max_retrain_all))
        self.sessions = SessionCache(settings, shard, self.store, self.queues, self.learners, self.metrics)
        self._bundles: dict[str, Bundle] = {}  # by fingerprint
        self.classes_of: dict[str, set[str]] = {}  # every bundle that the store has seen, since labels can come for any
        self.retention = Retention(settings, shard, self.store, self.queues, self.sessions, self._bundles)

    def add(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        register = partial(predictions.register_bundle, fingerprint=manifest.fingerprint, classes=manifest.classes)
        self.classes_of = self.store.submit(SERVER, register, awaited=True).result()
        self._bundles[manifest.fingerprint] = bundle
        self.metrics.note_bundle(manifest)

    async def __aenter__(self) -> "Host":
        self._sweeper = asyncio.create_task(self.retention.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sweeper.cancel()
        await self.queues.drain()
        await self.sessions.save_all()
        self.batcher.close()
        self.learners.close()
        self.store.close()

    def check(self) -> None:
        """A failing store does not stop predictions."""
        threads = (*self.batcher.threads, *self.learners.threads, *self.store.threads)
        if dead := {thread.name for thread in threads if not thread.is_alive()} | (
            {"retention"} if self._sweeper.done() else set()
        ):
            names = ", ".join(sorted(dead))
            raise AcclimateError(f"These workers have died: {names}. Restart the server.", "unavailable")

    async def exposition(self) -> bytes:
        gauges = self.sessions.snapshots.current()
        return await asyncio.to_thread(lambda: self.metrics.exposition() + gauges.exposition())
