"""Arithmetic on each image's likeliest classes alone, so that a fit with 1,000 classes costs little more."""

import numpy as np

from ...arrays import Array, softmax
from ...classifier.opinions import likeliest

MATCHING_STEPS = 6
_GATHER_FROM = 128  # classes: with fewer, it is quicker to score them all


class Candidates:
    """Scores are [N, 10], for the classes that each image may be of."""

    def __init__(self, logits: Array) -> None:
        self._classes = logits.shape[1]
        self._top, self.logits = likeliest(logits)
        present = np.bincount(self._top.ravel(), minlength=self._classes) > 0
        self._present, self._places = np.flatnonzero(present), (np.cumsum(present) - 1)[self._top]

    def of(self, bias: Array) -> Array:
        return bias[self._top]

    def dot(self, x: Array, weight: Array) -> Array:
        if self._classes < _GATHER_FROM:
            return np.take_along_axis(x @ weight, self._top, axis=1)
        return (np.ascontiguousarray(weight.T)[self._top] @ x[:, :, None])[:, :, 0]

    def counts(self, chances: Array) -> Array:
        """The expected number of images [C] of each class."""
        return np.bincount(self._top.ravel(), chances.ravel(), self._classes).astype(chances.dtype)

    def totals(self, chances: Array, x: Array) -> Array:
        """The expected sum [C, P] of each class's images."""
        spread = np.zeros((len(x), len(self._present)), chances.dtype)
        np.put_along_axis(spread, self._places, chances, axis=1)
        totals = np.zeros((self._classes, x.shape[1]), np.result_type(chances, x))
        totals[self._present] = spread.T @ x
        return totals

    def matched(self, scores: Array, shares: Array, firmness: float) -> Array:
        """The bias [C] that draws the answers' shares toward those given: Sinkhorn's scaling, relaxed."""
        bias = np.zeros_like(shares)
        for _ in range(MATCHING_STEPS if firmness else 0):
            counts = self.counts(softmax(scores + self.of(bias)))
            bias = firmness * (bias + np.log((len(scores) * shares + 1) / (counts + 1)))
        return bias
