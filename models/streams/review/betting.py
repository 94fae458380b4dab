"""Bounds that hold however often one looks (Waudby-Smith and Ramdas, 2024).

A gambler bets, at fair odds if the mean were m, that each draw will exceed m. If m is right, the chance that the
capital ever reaches 1/α is at most α. So every m that has made the gambler so rich is ruled out.
"""

import numpy as np

from ...arrays import Array
from ...schemas.evidence import Interval

MISS = 0.05
# The capital is split among gamblers who each risk a fixed share. Bold ones win early, and careful ones late.
STAKES = np.array([0.9, 0.6, 0.4, 0.25, 0.1])
_HALVINGS = 14


def interval(values: Array, weights: Array, least: float, most: float, heaviest: float = 1.0) -> Interval:
    """For the weighted mean of values that cannot lie beyond `least` and `most`, nor weigh more than `heaviest`."""
    (values, weights), counts = np.unique([values, weights], axis=1, return_counts=True)
    mean = float(np.clip(np.average(values, weights=weights * counts), least, most))

    def bound(end: float) -> float:
        ruled_out, possible = end, mean
        for _ in range(_HALVINGS if mean != end else 0):
            m = (ruled_out + possible) / 2
            returns = weights / heaviest * (values - m) / (m - end)  # never below −1
            log_capitals = counts @ np.log1p(returns[:, None] * STAKES)
            rich = np.logaddexp.reduce(log_capitals) >= np.log(len(STAKES) * 2 / MISS)
            ruled_out, possible = (m, possible) if rich else (ruled_out, m)
        return ruled_out

    return Interval(value=mean, low=bound(least), high=bound(most))
