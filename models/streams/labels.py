"""What a stream keeps of its labels: images to learn from, and evidence of whether learning helps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Array
from ..rows import Rows, newest_of_each_class

NO_LABEL = -1  # a class that the bundle lacks has the number after its last
MAX_LABELLED = 256
MAX_OUTCOMES = 2048
RECENT = 200  # labels
# In standard errors. It is high because the test is made again at every label.
BEYOND_CHANCE = 3.0
LEAST_CLASS = 20  # labels: a class with fewer counts for less, or one image could drown all the evidence


@dataclass(frozen=True)
class Labelled(Rows):
    positions: Array  # [N]
    labels: Array  # [N]

    def latest(self) -> Self:
        """Each image's newest row."""
        _, from_end = np.unique(self.positions[::-1], return_index=True)
        return self.take(np.sort(len(self) - 1 - from_end))

    def without(self, positions: Array) -> Self:
        return self.take(~np.isin(self.positions, positions))

    def rows_of(self, positions: Array) -> Array:
        """For a position that it lacks, any row."""
        order = self.positions.argsort()
        return order[np.searchsorted(self.positions, positions, sorter=order).clip(max=len(self) - 1)]

    def of(self, positions: Array, otherwise: Array) -> Array:
        """The labels [N] of the images at these positions."""
        if not len(self):
            return otherwise
        rows = self.rows_of(positions)
        return np.where(self.positions[rows] == positions, self.labels[rows], otherwise)

    def updated(self, new: Self, limit: int, spared: int = 0) -> Self:
        """An image's newest label replaces its earlier one. A flood of one class pushes out only its own.

        The `spared` newest rows stay whatever their class.
        """
        latest = self.join(self, new).latest()
        newest = np.arange(max(0, len(latest) - spared), len(latest))
        return latest.take(np.union1d(newest_of_each_class(latest.labels, limit - spared), newest))


@dataclass(frozen=True)
class LabelledExamples(Labelled):
    features: Array  # [N, D]


@dataclass(frozen=True)
class Outcomes(Labelled):
    """How each labelled image had been answered."""

    adapted: Array  # [N]
    frozen: Array  # [N]

    @classmethod
    def none(cls) -> Self:
        return cls(*np.zeros((4, 0), np.int64))

    @cached_property
    def accuracies(self) -> dict[str, float]:
        sizes, found = np.bincount(self.labels), {}
        shares = 1 / sizes[self.labels] / np.count_nonzero(sizes)
        for whose, answers in (("", self.adapted), ("frozen_", self.frozen)) if len(self) else ():
            right = answers == self.labels
            found[f"current_{whose}balanced_accuracy"] = min(1.0, float(shares @ right))
            found[f"recent_{whose}accuracy"] = float(right[-RECENT:].mean())
        return found

    def advantage(self) -> float:
        """Balanced accuracy, adapted less frozen, in standard errors of a paired test."""
        wins = (self.adapted == self.labels).astype(float) - (self.frozen == self.labels)
        wins /= np.maximum(np.bincount(self.labels), LEAST_CLASS)[self.labels]
        return float(wins.sum() / np.sqrt(np.square(wins).sum())) if wins.any() else 0.0
