"""Lets labels overrule a classifier, near the images that it got wrong."""

import numpy as np

from ..arrays import Array, rowwise, unit

REACH = 0.5  # in cosine distance
SAME_OPINION = 0.5  # how alike two images are for having had the same frozen answer
NOISE = 0.5


class Correction:
    """Kernel ridge regression of a classifier's errors. Where it errs only by chance, they cancel."""

    def __init__(self, x: Array, frozen: Array, errors: Array) -> None:
        """From labelled images' projections [L, P], frozen probabilities [L, C] and errors [L, C]."""
        self._directions, self._frozen = unit(x), frozen
        self._weights = np.linalg.solve(self._likeness(x, frozen) + NOISE * np.eye(len(x), dtype=x.dtype), errors)

    def __call__(self, x: Array, frozen: Array, probabilities: Array) -> Array:
        corrected = np.maximum(probabilities + rowwise(self._likeness(x, frozen), self._weights), 0.1 * probabilities)
        return corrected / corrected.sum(1, keepdims=True)

    def _likeness(self, x: Array, frozen: Array) -> Array:
        near = np.exp((rowwise(unit(x), self._directions.T) - 1) / REACH)
        return near * (1 + SAME_OPINION * rowwise(frozen, self._frozen.T))
