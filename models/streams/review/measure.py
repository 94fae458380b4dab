"""Draws images with known chances, so that their labels measure the stream."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from ...arrays import Array
from ...rows import Rows
from ..labels import NO_LABEL, Labelled, Outcomes
from .pool import NOBODY, Pool

MAX_DRAWS, DRAWS_IN_A_ROUND = 16_384, 2048
# Only the images on which the method and the frozen model differ bear on the gain. If their share is w, they get
# the share w to this power of the draws.
FOCUS = 0.5


@dataclass(frozen=True)
class Draws(Rows):
    """Made with replacement. One that hits an image that was asked for before costs no label."""

    positions: Array  # [N]: of the image whose label it takes
    labels: Array  # [N]
    adapted: Array  # [N]
    frozen: Array  # [N]
    weights: Array  # [N]: they undo the focus
    ceilings: Array  # [N, 2]: the weights, in its round, of an image on which the two agree and differ
    # A free draw counts only with the next one that was paid for, or skipping labels would favour the free.
    gates: Array  # [N]: that one's position, or `NOBODY` for a label that the user declared a sample
    passed: Array  # [N]: whether that one has its label
    # Images that were chosen to teach are the hard ones, so a draw of one cannot be dropped for lack of its label.
    owed: Array  # [N]

    @classmethod
    def declared(cls, outcomes: Outcomes) -> Self:
        n = len(outcomes)
        known = {"gates": np.full(n, NOBODY), "passed": np.ones(n, bool), "owed": np.zeros(n, bool)}
        return cls(**outcomes.columns(), weights=np.ones(n), ceilings=np.ones((n, 2)), **known)

    @property
    def counted(self) -> Self:
        """Some may have no label. They count as whatever is least favourable."""
        return self.take(self.passed & (self.owed | (self.labels != NO_LABEL)))

    def labelled_by(self, new: Labelled) -> Self:
        labels = new.of(self.positions, otherwise=self.labels)
        gate_labels = new.of(self.gates, otherwise=np.where(self.passed, 0, NO_LABEL))
        return replace(self, labels=labels, passed=gate_labels != NO_LABEL)


def draw(
    pool: Pool, shares: Array, count: int, focused: bool, to_teach: Array, random: Generator
) -> tuple[list[int], Draws]:
    """Draws until it has asked for `count` images. The draws measure the pool's mean under the `shares` [N].

    `to_teach` are the positions that earlier rounds chose for that.
    """
    images = pool.images
    differ = images.adapted != images.frozen
    differing = min(1.0, float(shares[differ].sum()))
    focus = differing**FOCUS if focused else differing
    by_kind = np.array([(1 - differing) / (1 - focus) if focus < 1 else 0, differing / focus if focus else 0])
    weights = by_kind[differ.astype(int)]
    chances = np.divide(shares, weights, out=np.zeros_like(shares), where=weights > 0)

    rows, asked, gates = (
        random.choice(len(images), DRAWS_IN_A_ROUND, p=chances / chances.sum()),
        list[int](),
        list[int](),
    )
    for number, row in enumerate(rows, 1):
        if len(asked) < count and pool.stand_ins[row] == NOBODY:
            pool.ask(row)
            asked.append(row)
            gates += [images.positions[row]] * (number - len(gates))
    rows = rows[: len(gates)]
    return asked, Draws(
        positions=pool.stand_ins[rows],
        labels=np.full(len(rows), NO_LABEL),
        adapted=images.adapted[rows],
        frozen=images.frozen[rows],
        weights=weights[rows],
        ceilings=np.tile(by_kind, (len(rows), 1)),
        gates=np.array(gates, np.int64),
        passed=np.zeros(len(rows), bool),
        owed=np.isin(pool.stand_ins[rows], to_teach),
    )


def catching_up(newer: Array, drawn_newer: Array, count: int) -> tuple[Array, bool]:
    """Shares [N] for `count` more draws that even out each image's chance over all rounds, and whether they do.

    `newer` [N] marks the images that came after the last round that did, and `drawn_newer` the draws of those.
    """
    if newer.all() or not newer.any():
        return np.full(len(newer), 1 / len(newer)), True
    owed = (len(drawn_newer) + count) * newer.mean() - drawn_newer.sum()
    share = float(np.clip(owed / count, newer.mean(), 1))
    return np.where(newer, share / newer.sum(), (1 - share) / (~newer).sum()), share < 1
