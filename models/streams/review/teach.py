"""Chooses the images whose labels teach most: those that stand for many doubtful ones."""

import numpy as np

from ...arrays import Array, unit
from .pool import Pool

# Under a large shift the surest answers can be the wrong ones, so even they keep some weight.
SURE_WEIGHT = 0.2


def most_instructive(pool: Pool, probabilities: Array, labelled: Array, count: int) -> list[int]:
    """Greedy facility location on centred cosines, weighted by the margins of today's answers [N, C].

    What is near a `labelled` [N] image is covered already.
    """
    runner_up, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
    weights = 1 + SURE_WEIGHT - (best - runner_up)
    directions = unit(pool.projected - pool.projected.mean(0))
    likeness = directions @ directions.T
    covered, chosen = likeness[labelled].max(0, initial=0), list[int]()
    gains = weights @ np.maximum(likeness - covered[:, None], 0)
    while len(chosen) < count and pool.open.any():
        chosen.append(row := int(np.where(pool.open, gains, -np.inf).argmax()))
        pool.ask(row)
        nearer = likeness[row] > covered
        before, after = covered[nearer, None], likeness[row, nearer, None]
        gains -= weights[nearer] @ (likeness[nearer].clip(before, after) - before)
        covered = np.maximum(covered, likeness[row])
    return chosen
