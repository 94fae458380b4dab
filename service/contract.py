"""What the routes ask of whatever holds the streams: one engine, or a cluster's shards."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..models.classifier.bundle import Manifest
from ..models.schemas.identity import OwnerScope, StreamKey
from ..models.schemas.prediction import Prediction
from ..models.schemas.reports import Label, LabelStatus, PastPrediction, StreamReport
from .engine.budget import Lease
from .engine.uploads import PredictRequest
from .metrics.server import Metrics


class Service(Protocol):
    """Each operation on a stream joins that stream's line before its first `await`."""

    manifest: Manifest
    runtime: dict[str, str]
    """The `engine`, `device` and `precision` that encode."""
    metrics: Metrics

    async def __aenter__(self) -> object: ...

    async def __aexit__(self, *_: object) -> None: ...

    def lease(self) -> Lease: ...

    async def check(self) -> None:
        """Refuses if nothing could be answered."""

    async def exposition(self) -> bytes: ...

    async def predict(self, key: StreamKey, ask: PredictRequest) -> list[Prediction]:
        """In a stream or, under the name `UNNAMED`, with the frozen model."""

    async def predict_in_sequence(
        self, key: StreamKey, ask: PredictRequest, first: bool, last: bool
    ) -> list[Prediction]:
        """In a stream that lives from its first request to its last."""

    async def label(self, scope: OwnerScope, labels: Sequence[Label]) -> list[LabelStatus]: ...

    async def configure(
        self, scope: OwnerScope, name: str, changes: dict[str, Any], locked: bool | None
    ) -> StreamReport: ...

    async def reset(self, scope: OwnerScope, name: str) -> StreamReport: ...

    async def erase(self, scope: OwnerScope, name: str) -> None: ...

    async def describe(self, key: StreamKey) -> StreamReport: ...

    async def streams(self, scope: OwnerScope, after: str, limit: int) -> tuple[list[StreamReport], str | None]: ...

    async def predictions(
        self, scope: OwnerScope, id: str | None, stream: str | None, ref: str | None, after: int, limit: int
    ) -> tuple[list[PastPrediction], int | None]: ...
