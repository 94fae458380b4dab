"""The orders in which `evaluate` replays labelled images."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from ..models.arrays import Array

# From the images' labels to the rows to replay.
SCENARIOS: dict[str, Callable[[Array, Generator], Array]] = {
    "as-is": lambda labels, random: np.arange(len(labels)),
    "shuffled": lambda labels, random: random.permutation(len(labels)),
}
