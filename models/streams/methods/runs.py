"""Cameras see the same thing many times in a row. Where that shows, the last answer breaks near-ties."""

import numpy as np

from ...arrays import Array

MAX_PULL = 2.0  # more would gain on runs, and lose the lone image of a rare class


def pull_of(probabilities: Array) -> float:
    """How much an answer should lean on the last, from consecutive predictions [N, C]. Shuffled, it is 0."""
    count, classes = probabilities.shape
    centred = probabilities - probabilities.mean(0)
    correlation = float(np.vdot(centred[1:], centred[:-1]) / (np.vdot(centred, centred) + 1e-6))
    stickiness = np.clip(2 * (correlation - 2 / np.sqrt(count)), 0, 0.9)
    return min(MAX_PULL, float(stickiness * classes / (1 - stickiness)))


def follow_runs(probabilities: Array, previous: Array, pull: float) -> Array:
    followed = np.empty_like(probabilities)
    for i, own in enumerate(probabilities):
        leaning = own * (1 + pull * previous)
        followed[i] = previous = leaning / leaning.sum()
    return followed
