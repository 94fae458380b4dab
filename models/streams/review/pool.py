"""The past images that review chooses among."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array, squared_distances
from ...classifier.screening import copy_distance
from ...classifier.sources import Sources
from ...rows import Rows
from ..labels import NO_LABEL, LabelledExamples

HORIZON = 16_384  # the latest images
POOL = 1024  # of those, spread evenly
NOBODY = -1
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class PastImages(Rows):
    """Whoever keeps a stream's answers hands these back to it."""

    positions: Array  # [N]
    adapted: Array  # [N]
    frozen: Array  # [N]
    features: Array  # [N, D]


def in_pool(positions: Array, span: int) -> Array:
    """Which of the latest `span` images are candidates. One that is passed over stays so as the span grows."""
    return positions * _GOLDEN % 1 * min(span, HORIZON) < POOL


class Pool:
    """Knows which candidates have been asked for or labelled, themselves or as a near-duplicate."""

    def __init__(self, sources: Sources, images: PastImages, reviewed: LabelledExamples) -> None:
        self.images = images
        self.projected = sources.project(images.features.astype(np.float32))
        self._limit = copy_distance(self.projected.shape[1])
        self.stand_ins = np.full(len(images), NOBODY)  # for each, the image whose label is its own too
        if len(reviewed):
            near = squared_distances(self.projected, sources.project(reviewed.features.astype(np.float32)))
            itself = images.positions[:, None] == reviewed.positions
            claims = (itself | (near < self._limit)) * (1 + itself + 2 * (reviewed.labels != NO_LABEL))
            self.stand_ins = np.where(claims.any(1), reviewed.positions[claims.argmax(1)], NOBODY)

    @property
    def open(self) -> Array:
        """Which may still be asked for."""
        return self.stand_ins == NOBODY

    def ask(self, row: int) -> None:
        copies = np.square(self.projected - self.projected[row]).sum(1) < self._limit
        self.stand_ins[copies & self.open] = self.images.positions[row]
