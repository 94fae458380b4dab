"""Keeps the store within its age and size. A shard touches only its own streams, or it would claim the others."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from itertools import count

from ...models.errors import AcclimateError
from ...models.schemas.identity import StreamKey
from ..settings import ServerSettings
from ..store import expiry
from ..store.sharding import ShardAssignment
from ..store.writer import Store
from .cache import SessionCache
from .queues import StreamQueues
from .session import Session

SWEEP_SECONDS = 2
SEQUENCE_SECONDS = 3600  # of silence, after which a `/v2` sequence is taken to have ended


class Retention:
    def __init__(
        self,
        settings: ServerSettings,
        model: str,
        share: ShardAssignment,
        store: Store,
        sessions: SessionCache,
        lines: StreamQueues,
    ) -> None:
        self._seconds, self._bytes = settings.retention_days * 86_400, settings.retention_bytes / share.count
        self._share = share
        self._model, self._store, self._sessions, self._lines = model, store, sessions, lines

    async def run(self) -> None:
        for sweep in count():
            await asyncio.sleep(SWEEP_SECONDS)
            with suppress(AcclimateError):  # the store has logged it, and the next sweep tries again
                while await self._remove_oldest():
                    pass
                if sweep % 30 == 0:
                    await self.end_sequences(time.time() - SEQUENCE_SECONDS)

    async def end_sequences(self, before: float) -> None:
        async def end(key: StreamKey) -> None:
            # It may have just gone on.
            if key in await self._store.run(expiry.abandoned_sequences, self._share, before, key.name):
                await self._sessions.erase(key)

        for key in await self._store.run(expiry.abandoned_sequences, self._share, before):
            await self._lines.join(key.queue, partial(end, key))

    async def _remove_oldest(self) -> bool:
        """Says whether there may be more."""
        rows = await self._store.run(expiry.expired, self._share, self._model, time.time() - self._seconds, self._bytes)
        # What a stream learnt from these must outlast them.
        for key in {StreamKey(row.owner, row.name) for row in rows if row.unsaved}:
            await self._lines.join(key.queue, partial(self._sessions.change, key, Session.save, create=None))
        if rows:
            await self._store.run(expiry.remove, [row.serial for row in rows])
        return len(rows) == expiry.AT_ONCE
