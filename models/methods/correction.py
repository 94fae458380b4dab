"""Lets labels overrule a classifier, near the images that it got wrong."""

import numpy as np

from ..arrays import Array, rowwise, unit

REACH, BLIND_REACH = 0.5, 0.05  # in cosine distance
SAME_OPINION = 0.5  # how alike two images are for having had the same frozen answer
NOISE = 0.5
ENOUGH = 3  # labels of a class


class Correction:
    """Kernel ridge regression of a classifier's errors. Where it errs only by chance, they cancel."""

    def __init__(self, x: Array, frozen: Array, answers: Array, truths: Array) -> None:
        """From labelled images' projections [L, P], and their frozen, given and true probabilities [L, C]."""
        self._directions, self._frozen = unit(x), frozen
        self._known = np.minimum(1, truths.sum(0) / ENOUGH)[:, None]
        likeness = self._likeness(self._directions @ self._directions.T, frozen)
        self._weights = np.linalg.solve(likeness + NOISE * np.eye(len(x), dtype=x.dtype), truths - answers)

    def __call__(self, x: Array, frozen: Array, probabilities: Array) -> Array:
        cosines = rowwise(unit(x), self._directions.T)
        # The labels cannot tell where a class that they lack begins, so they overrule that only close by.
        say = np.maximum(rowwise(frozen, self._known), np.exp((cosines.max(1, keepdims=True) - 1) / BLIND_REACH))
        change = say * rowwise(self._likeness(cosines, frozen), self._weights)
        corrected = np.maximum(probabilities + change, 0.1 * probabilities)
        return corrected / corrected.sum(1, keepdims=True)

    def _likeness(self, cosines: Array, frozen: Array) -> Array:
        return np.exp((cosines - 1) / REACH) * (1 + SAME_OPINION * rowwise(frozen, self._frozen.T))
