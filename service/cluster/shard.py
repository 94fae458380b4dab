"""An engine as a Ray actor, and the operations that only a cluster needs."""

import asyncio
import logging
import os
from typing import TypeVar

from prometheus_client.core import Metric

from ...models.classifier.bundle import Bundle
from ...models.errors import AcclimateError
from ..contract import Operation
from ..engine.budget import Lease
from ..engine.engine import Engine
from ..engine.host import Host
from ..logs import set_up_logs
from ..metrics.streams import StreamGauges
from ..settings import ServerSettings
from ..store.sharding import ShardAssignment

T = TypeVar("T")
CHECK_SECONDS = 2

logger = logging.getLogger("acclimate")


class Shard:
    def __init__(self, settings: ServerSettings, bundle: Bundle, assignment: ShardAssignment) -> None:
        """Ray runs this again at a restart, and then nothing else: so the first call starts the engine."""
        set_up_logs(settings.log_format == "json", requests=False)
        self._settings, self._bundle, self._assignment = settings, bundle, assignment
        self._host: Host | None = None
        self._starting: asyncio.Task[Engine] | None = None

    async def run(self, operation: Operation[T]) -> T | AcclimateError:
        """It returns a refusal as a value, since Ray would wrap a traceback around it."""
        try:
            engine, (owner, memory) = await self._engine(), operation.charge
            with Lease(engine.budget, owner) as lease:
                await lease.wait_for(memory)  # the ingress sheds load; here a request waits
                return await engine.run(operation)
        except AcclimateError as refusal:
            return refusal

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
            self._host = self._host or await asyncio.to_thread(Host, self._settings, self._assignment)
            engine = await asyncio.to_thread(Engine, self._host, self._bundle)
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


class DescribeRuntime(Operation[dict[str, str]]):
    async def run(self, engine: Engine) -> dict[str, str]:
        return engine.runtime


class Check(Operation[None]):
    async def run(self, engine: Engine) -> None:
        await engine.check()


class Flush(Operation[None]):
    """Lets other processes read all that has been answered."""

    async def run(self, engine: Engine) -> None:
        await engine.host.store.flush()


class ReadMetrics(Operation[tuple[list[Metric], StreamGauges]]):
    async def run(self, engine: Engine) -> tuple[list[Metric], StreamGauges]:
        gauges = engine.host.sessions.snapshots.current()
        return await asyncio.to_thread(lambda: (engine.metrics.families(), gauges.cut()))
