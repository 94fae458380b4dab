"""What can be said of a stream with no labels."""

import numpy as np
from pydantic import BaseModel

from .arrays import Array, Tensors

MEMORY = 256


class Vitals(BaseModel):
    images: int = 0
    updates: int = 0
    entropy: float | None = None
    head_weights: list[float] | None = None


class RecentMeans:
    """Means of per-image values, in which an image's share fades over about `MEMORY` images."""

    def __init__(self, sums: Tensors | None = None) -> None:
        self.sums = sums or {}

    def add(self, **values: Array) -> None:
        count = len(next(iter(values.values())))
        keep = 1 - 1 / MEMORY
        shares = keep ** np.arange(count - 1, -1, -1)
        for name, value in {**values, "count": np.ones(count)}.items():
            self.sums[name] = np.asarray(keep**count * self.sums.get(name, 0.0) + shares @ value)

    def means(self) -> dict[str, float | list[float]]:
        return {name: (total / self.sums["count"]).tolist() for name, total in self.sums.items() if name != "count"}
