"""Tells a new site's images from those of the source domains, where one stream mixes them.

The frozen model is at its best on the second kind, so they are neither learnt from nor adapted to.
"""

import numpy as np

from ..arrays import Array, rowwise, softmax
from ..sources import Sources

LEAN = 2.0  # the log odds for the new site, before an image is seen


class Strangeness:
    """Gaussians with the sources' covariance: one on each source domain, and one on the window."""

    def __init__(self, sources: Sources, x: Array, frozen: Array) -> None:
        """From a window's projections [N, P] and frozen probabilities [N, C]."""
        centres = np.vstack([sources.domain_offsets, x.mean(0) - frozen.mean(0) @ sources.means])
        self._weight = sources.precision @ centres.T
        self._bias = -(centres.T * self._weight).sum(0) / 2
        self._bias[-1] += LEAN
        self._by_class = sources.means @ self._weight

    def __call__(self, x: Array, frozen: Array) -> Array:
        """The chance [N] that each image is the new site's."""
        return softmax(rowwise(x, self._weight) - rowwise(frozen, self._by_class) + self._bias)[:, -1]
