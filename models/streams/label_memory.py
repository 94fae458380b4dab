"""The labelled images that a stream learns from, and the outcomes by which it may fall back."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array, Tensors, nest, unnest
from .labels import BEYOND_CHANCE, MAX_LABELLED, MAX_OUTCOMES, NO_LABEL, RECENT, LabelledExamples, Outcomes

Sieve = Callable[[LabelledExamples], LabelledExamples]
"""Keeps the examples that can teach."""


class LabelMemory:
    def __init__(self, width: int) -> None:
        none = np.zeros(0, np.int64)
        self.examples = self._deferred = LabelledExamples(none, none, np.zeros((0, width), np.float16))
        self.outcomes = Outcomes.none()
        self.fallen_back = False

    def count(self, new: Outcomes) -> None:
        given = new.take(new.labels != NO_LABEL)
        self.outcomes = self.outcomes.without(new.positions).updated(given, MAX_OUTCOMES, spared=RECENT)
        # Once fallen back, it must draw level before it answers again.
        self.fallen_back = self.outcomes.advantage() < (0 if self.fallen_back else -BEYOND_CHANCE)

    def defer(self, new: LabelledExamples) -> None:
        """A pinned stream learns nothing, but must not go back to a label that has been corrected."""
        corrections = new.take(np.isin(new.positions, self.examples.positions))
        self._deferred = self._deferred.updated(corrections, MAX_LABELLED)

    def teach(self, new: LabelledExamples | None, sieve: Sieve, spare: Callable[[], LabelledExamples]) -> Array:
        """Takes the deferred ones too, and returns the positions of those that teach.

        Labels that withdrawn ones had pushed out come back, if they are among the `spare`.
        """
        new, self._deferred = LabelledExamples.join(self._deferred, new), self._deferred.take(slice(0))
        kept, taught = self.examples.without(new.positions), sieve(new)
        if (new.labels == NO_LABEL).any():
            kept = sieve(spare()).updated(kept, MAX_LABELLED)
        self.examples = kept.updated(taught, MAX_LABELLED)
        return taught.positions

    @property
    def nbytes(self) -> int:
        return self.examples.nbytes + self._deferred.nbytes + self.outcomes.nbytes

    def state(self) -> Tensors:
        tables = {"lessons": self.examples, "deferred": self._deferred, "outcomes": self.outcomes}
        return {key: column for name, table in tables.items() for key, column in nest(name, table.columns()).items()}

    def restore(self, state: Tensors, fallen_back: bool) -> None:
        self.examples, self._deferred = (LabelledExamples(**unnest(name, state)) for name in ("lessons", "deferred"))
        self.outcomes, self.fallen_back = Outcomes(**unnest("outcomes", state)), fallen_back
