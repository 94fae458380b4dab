"""The shards, as one ingress replica sees them. It stands where a single server has its engine."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

from prometheus_client.core import Metric
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from ...models.classifier.bundle import Manifest
from ...models.errors import AcclimateError
from ...models.schemas.identity import UNNAMED, OwnerScope, StreamKey
from ...models.schemas.prediction import Prediction
from ...models.schemas.reports import Label, LabelStatus, PastPrediction, StreamReport
from ..engine.budget import Budget, Lease
from ..engine.queues import StreamQueues
from ..engine.uploads import PredictRequest
from ..metrics.processes import joint_exposition
from ..metrics.server import Metrics
from ..metrics.streams import StreamGauges
from ..settings import ServerSettings
from ..store.sharding import shard_of, slot_of

PATIENCE = 3.0  # seconds, for what asks every shard and can do without some
REST = 1.0  # seconds after a shard has failed, in which all that waited behind the lost call is refused too


class _Link:
    def __init__(self, shard: ActorHandle[Any]) -> None:
        self._shard, self._failed_at = shard, -math.inf

    async def send(self, method: str, *arguments: Any) -> Any:
        """Never repeated here: only a client's retry key can tell whether a lost call took effect."""
        if time.monotonic() > self._failed_at + REST:
            try:
                # Outside the request's context, or Ray would cancel it when the client leaves.
                result = await Context().run(getattr(self._shard, method).remote, *arguments)
            except RayTaskError:  # a fault in the shard's own code
                raise
            except RayError:
                self._failed_at = time.monotonic()
            else:
                if not isinstance(result, AcclimateError):
                    return result
                if method == "answer" and result.code == "unavailable":  # its engine could not start
                    self._failed_at = time.monotonic()
                raise result
        raise AcclimateError("This stream's shard is restarting. Try again.", "unavailable")


class Router:
    """Ray does not keep an actor's calls in order, so a stream's next is sent once its last is answered."""

    def __init__(
        self,
        settings: ServerSettings,
        manifest: Manifest,
        runtime: dict[str, str],
        shards: Sequence[ActorHandle[Any]],
        replicas_metrics: Callable[[], Awaitable[dict[str, list[Metric]]]],
    ) -> None:
        self.manifest, self.runtime, self.metrics = manifest, runtime, Metrics(manifest)
        self._shards, self._replicas_metrics = [_Link(shard) for shard in shards], replicas_metrics
        self._budget = Budget.watched(settings.request_memory, manifest.preprocessing, self.metrics)
        self._lines = StreamQueues()

    async def __aenter__(self) -> "Router":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._lines.drain()

    def lease(self) -> Lease:
        return Lease(self._budget)

    async def check(self) -> None:
        """A probe must not wait for the slowest."""
        for checked in asyncio.as_completed([_tried(shard, "call", "check") for shard in self._shards]):
            if not isinstance(await checked, Exception):
                return
        raise _no_shard()

    async def exposition(self) -> bytes:
        replicas, shards = await asyncio.gather(self._replicas_metrics(), self._from_each("readings"))
        processes = replicas | {shard_name(i): families for i, (families, _) in shards.items()}
        up = {shard_name(i): i in shards for i in range(len(self._shards))}
        streams = StreamGauges.joined([gauges for _, gauges in shards.values()])
        return await asyncio.to_thread(lambda: joint_exposition(processes, up) + streams.exposition())

    async def predict(self, key: StreamKey, ask: PredictRequest) -> list[Prediction]:
        return await self._answer("predict", key, ask)

    async def predict_in_sequence(
        self, key: StreamKey, ask: PredictRequest, first: bool, last: bool
    ) -> list[Prediction]:
        return await self._answer("predict_in_sequence", key, ask, first, last)

    async def label(self, scope: OwnerScope, labels: Sequence[Label]) -> list[LabelStatus]:
        return await self._lines.label(scope, labels, lambda line, own: self._send(line, "call", "label", scope, own))

    async def configure(
        self, scope: OwnerScope, name: str, changes: dict[str, Any], locked: bool | None
    ) -> StreamReport:
        return await self._in_turn(scope.key(name), "call", "configure", scope, name, changes, locked)

    async def reset(self, scope: OwnerScope, name: str) -> StreamReport:
        return await self._in_turn(scope.key(name), "call", "reset", scope, name)

    async def erase(self, scope: OwnerScope, name: str) -> None:
        await self._in_turn(scope.key(name), "call", "erase", scope, name)

    async def describe(self, key: StreamKey) -> StreamReport:
        return await self._in_turn(key, "call", "describe", key)

    async def streams(self, scope: OwnerScope, after: str, limit: int) -> tuple[list[StreamReport], str | None]:
        return await (await self._flushed()).send("call", "streams", scope, after, limit)

    async def predictions(
        self, scope: OwnerScope, id: str | None, stream: str | None, ref: str | None, after: int, limit: int
    ) -> tuple[list[PastPrediction], int | None]:
        shard = await self._flushed()
        return await shard.send("call", "predictions", scope, id, stream, ref, after, limit)

    def _answer(self, operation: str, key: StreamKey, ask: PredictRequest, *more: Any) -> Awaitable[list[Prediction]]:
        ask.lease.take(ask.lease.image * len(ask.uploads))
        call = "answer", operation, key, ask.uploads, ask.detail, ask.retry_key, *more
        return self._send(key.queue, *call) if key.name == UNNAMED else self._in_turn(key, *call)

    def _in_turn(self, key: StreamKey, *call: Any) -> Awaitable[Any]:
        return self._lines.join(key.queue, partial(self._send, key.queue, *call))

    def _send(self, line: str, *call: Any) -> Awaitable[Any]:
        return self._shards[shard_of(slot_of(line), len(self._shards))].send(*call)

    async def _flushed(self) -> _Link:
        """Has every shard commit what it has answered, and returns one that did. Any can read it all."""
        if not (done := await self._from_each("call", "flush")):
            raise _no_shard()
        return self._shards[random.choice(list(done))]

    async def _from_each(self, *call: Any) -> dict[int, Any]:
        results = await asyncio.gather(*(_tried(shard, *call) for shard in self._shards))
        return {i: result for i, result in enumerate(results) if not isinstance(result, Exception)}


def shard_name(index: int) -> str:
    return f"shard-{index}"


async def _tried(shard: _Link, *call: Any) -> Any:
    """The result, or the failure."""
    try:
        return await asyncio.wait_for(shard.send(*call), PATIENCE)
    except (AcclimateError, TimeoutError, RayTaskError) as error:
        return error


def _no_shard() -> AcclimateError:
    return AcclimateError("No shard can answer, and the server's log has the cause. Try again.", "unavailable")
