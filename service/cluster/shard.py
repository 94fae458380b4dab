"""An engine as a Ray actor. It returns a refusal as a value, since Ray would wrap a traceback around it."""

import asyncio
import logging
import os
from collections.abc import Sequence
from typing import Any

from prometheus_client.core import Metric

from ...models.classifier.bundle import Bundle
from ...models.errors import AcclimateError
from ...models.schemas.identity import StreamKey
from ...models.schemas.prediction import Detail
from ..engine.budget import BODY_BYTE
from ..engine.engine import Engine
from ..engine.uploads import PredictRequest, Upload
from ..logs import set_up_logs
from ..metrics.streams import StreamGauges
from ..settings import ServerSettings
from ..store.sharding import ShardAssignment

CHECK_SECONDS = 2

logger = logging.getLogger("acclimate")


class Shard:
    def __init__(self, settings: ServerSettings, bundle: Bundle, share: ShardAssignment) -> None:
        """Ray runs this again at a restart, and then nothing else: so the first call starts the engine."""
        set_up_logs(settings.log_format == "json", requests=False)
        self._settings, self._bundle, self._share = settings, bundle, share
        self._starting: asyncio.Task[Engine] | None = None

    async def call(self, operation: str, *arguments: Any) -> Any:
        try:
            return await getattr(await self._engine(), operation)(*arguments)
        except AcclimateError as refusal:
            return refusal

    async def answer(
        self,
        operation: str,
        key: StreamKey,
        uploads: Sequence[Upload],
        detail: Detail,
        retry_key: str | None,
        *more: Any,
    ) -> Any:
        try:
            engine = await self._engine()
            with engine.lease() as lease:
                # The ingress sheds load. Here a request waits, as a WebSocket's frames must.
                await lease.reserve(BODY_BYTE * (size := sum(u.size for u in uploads)) + lease.image * len(uploads))
                lease.take(BODY_BYTE * size)
                return await getattr(engine, operation)(key, PredictRequest(uploads, detail, lease, retry_key), *more)
        except AcclimateError as refusal:
            return refusal

    async def runtime(self) -> dict[str, str] | AcclimateError:
        try:
            return (await self._engine()).runtime
        except AcclimateError as refusal:
            return refusal

    async def readings(self) -> tuple[list[Metric], StreamGauges]:
        engine = await self._engine()
        gauges = engine.stream_gauges()
        return await asyncio.to_thread(lambda: (engine.metrics.families(), gauges.cut()))

    async def stop(self) -> None:
        engine = await self._engine()
        self._watcher.cancel()
        await engine.__aexit__()

    async def _engine(self) -> Engine:
        """One that could not start, as while the database is away, is tried again by the next call."""
        if not self._starting or (self._starting.done() and self._starting.exception()):
            self._starting = asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    async def _start(self) -> Engine:
        try:
            engine = await asyncio.to_thread(Engine, self._settings, self._bundle, self._share)
        except AcclimateError as error:
            raise AcclimateError(str(error), "unavailable") from None
        await engine.__aenter__()
        self._watcher = asyncio.create_task(_exit_on_failure(engine))
        return engine


async def _exit_on_failure(engine: Engine) -> None:
    try:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await engine.check()
    except AcclimateError as error:
        logger.error("%s", error)
        os._exit(1)  # Ray restarts it
