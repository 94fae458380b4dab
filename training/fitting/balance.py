"""How training allows for very unequal domains and classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...models.arrays import Array, log
from ..data.dataset import Dataset

LEAST_IMAGES = 32  # to train on, for a domain to stand alone
LEAST_SHARE, MAX_BOOST = 0.2, 20  # a rare class is weighted up toward this share of the commonest
ABSENT = -15.0  # the offset of a class that a domain lacks


@dataclass(frozen=True)
class Balance:
    """An environment is a domain that is large enough to stand alone or, last, all the others together."""

    environments: Array  # [N]
    weights: Array  # [N]
    heads: list[str]  # the first environments' domains, where each has a head
    offsets: Array  # [heads, C]

    @classmethod
    def of(cls, train: Dataset, domain_heads: bool) -> Self:
        counts = np.zeros((len(train.domains), len(train.classes)))
        np.add.at(counts, (train.origins, train.labels), 1)
        alone = np.flatnonzero((counts.sum(1) >= LEAST_IMAGES) & ((counts > 0).sum(1) > 1))
        numbers = np.full(len(train.domains), len(alone))
        numbers[alone] = range(len(alone))
        boosts = np.clip(LEAST_SHARE * counts.sum(0).max() / counts.sum(0), 1, MAX_BOOST)

        headed = alone if domain_heads and len(alone) > 1 else alone[:0]
        # Added to a head's logits in training only, these explain its domain's class mix, so that it need not.
        # It then neither rules out a class that its domain lacks, nor grows sure of a common one.
        offsets = log(counts[headed] / counts.sum(0))
        offsets = np.maximum(offsets - offsets.max(1, keepdims=True), ABSENT)
        return cls(
            numbers[train.origins],
            boosts[train.labels].astype(np.float32),
            [train.domains[k] for k in headed],
            offsets.astype(np.float32),
        )

    @property
    def count(self) -> int:
        return int(self.environments.max()) + 1

    def take(self, rows: Array) -> Self:
        return type(self)(self.environments[rows], self.weights[rows], self.heads, self.offsets)
