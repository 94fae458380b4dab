"""Reading across streams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from ...models.errors import AcclimateError
from ...models.schemas.identity import OwnerScope
from ...models.schemas.reports import PastPrediction
from ..contract import Operation
from ..engine.engine import Engine
from ..store import predictions, reports

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class _Read(Operation[T]):
    scope: OwnerScope

    async def _read(
        self, engine: Engine, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """An owner's reads of one kind take turns as if they were a stream, so they hold one thread at most."""
        await engine.host.store.flush(self.scope.only)
        return await engine.host.store.read(self.scope.key(f"/{type(self).__name__}"), query, *args, **kwargs)


@dataclass(frozen=True)
class ListStreams(_Read[tuple[list[str], str | None]]):
    """Their reports as JSON, and where the next page starts."""

    after: str
    limit: int

    async def run(self, engine: Engine) -> tuple[list[str], str | None]:
        fingerprint = engine.manifest.fingerprint
        return await self._read(engine, reports.page, self.scope.only, fingerprint, self.after, self.limit)


@dataclass(frozen=True)
class ListPredictions(_Read[tuple[list[PastPrediction], int | None]]):
    after: int
    limit: int
    id: str | None = None
    stream: str | None = None
    ref: str | None = None
    since: float | None = None

    async def run(self, engine: Engine) -> tuple[list[PastPrediction], int | None]:
        wanted = self.id, self.stream, self.ref, self.since
        return await self._read(engine, predictions.page, self.scope.only, *wanted, self.after, self.limit)


@dataclass(frozen=True)
class KnownIds(_Read[set[str]]):
    ids: Sequence[str]

    async def run(self, engine: Engine) -> set[str]:
        return await self._read(engine, predictions.known_ids, self.scope.only, self.ids)


@dataclass(frozen=True)
class FindThumbnail(_Read[bytes]):
    id: str

    async def run(self, engine: Engine) -> bytes:
        if not engine.host.settings.keep_images:
            raise AcclimateError("This server keeps no images. Start it with --keep-images GB.", "not_found")
        return await self._read(engine, predictions.thumbnail, self.scope.only, self.id)
