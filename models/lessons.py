"""What a stream keeps of its labels: images to learn from, and evidence of whether learning helps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .arrays import Array
from .rows import Rows, newest_of_each_class

MAX_LESSONS = 256
MAX_OUTCOMES = 2048
# In standard errors. It is high because the test is made again at every label.
BEYOND_CHANCE = 3.0
LEAST_CLASS = 20  # labels: a class with fewer counts for less, or one image could drown all the evidence


@dataclass(frozen=True)
class Labelled(Rows):
    positions: Array  # [N]
    labels: Array  # [N]

    def updated(self, new: Self, limit: int) -> Self:
        """An image's newest label replaces its earlier one. A flood of one class pushes out only its own."""
        both = self.join(self, new)
        _, from_end = np.unique(both.positions[::-1], return_index=True)
        latest = both.take(np.sort(len(both) - 1 - from_end))
        return latest.take(newest_of_each_class(latest.labels, limit))


@dataclass(frozen=True)
class Lessons(Labelled):
    features: Array  # [N, D]


@dataclass(frozen=True)
class Outcomes(Labelled):
    """How each labelled image had been answered."""

    adapted: Array  # [N]
    frozen: Array  # [N]

    def balanced_accuracies(self) -> dict[str, float]:
        sizes = np.bincount(self.labels)
        shares = 1 / sizes[self.labels] / np.count_nonzero(sizes)
        answers = {"current_balanced_accuracy": self.adapted, "current_frozen_balanced_accuracy": self.frozen}
        return {name: min(1.0, float(shares @ (own == self.labels))) for name, own in answers.items() if len(own)}

    def advantage(self) -> float:
        """Balanced accuracy, adapted less frozen, in standard errors of a paired test."""
        wins = (self.adapted == self.labels).astype(float) - (self.frozen == self.labels)
        wins /= np.maximum(np.bincount(self.labels), LEAST_CLASS)[self.labels]
        return float(wins.sum() / np.sqrt(np.square(wins).sum())) if wins.any() else 0.0
