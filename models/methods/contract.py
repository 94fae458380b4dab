"""What a stream asks of its method."""

from dataclasses import dataclass
from typing import Protocol

from ..arrays import Array, Tensors
from ..heads import Verdict
from ..stream_settings import StreamSettings


@dataclass(frozen=True)
class Batch:
    """Consecutive images of a stream."""

    features: Array  # [N, D]


class Method(Protocol):
    def period(self, settings: StreamSettings) -> int:
        """Images between updates."""

    def predict(self, batch: Batch, frozen: Verdict, settings: StreamSettings) -> Verdict: ...

    def learn(self, batch: Batch, settings: StreamSettings) -> None:
        """One update, from images that have all been predicted."""

    def state(self) -> Tensors:
        """All that was learnt: finite, and of bounded size."""

    def restore(self, state: Tensors) -> None: ...
