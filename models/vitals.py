"""How a stream is doing now, mostly with no labels."""

import numpy as np
from pydantic import BaseModel

from .arrays import Array, Tensors
from .sources import Sources

COMMONEST = 8  # classes
KEEP = 1 - 1 / 256  # an image's share of the means fades over about 256 images


class Vitals(BaseModel):
    images: int = 0
    updates: int = 0
    fallen_back: bool = False
    entropy: float | None = None
    head_weights: list[float] | None = None
    head_entropies: list[float] | None = None
    predicted_classes: dict[str, float] = {}
    """The shares of the method's commonest answers."""
    frozen_predicted_classes: dict[str, float] = {}
    variety: float | None = None
    """The effective number of classes among the method's answers."""
    frozen_variety: float | None = None
    recent_accuracy: float | None = None
    """On the last 200 labels."""
    recent_frozen_accuracy: float | None = None
    shift: float | None = None
    estimated_accuracy: float | None = None
    disagreement: float | None = None
    current_balanced_accuracy: float | None = None
    """On the labels that the fallback weighs: the latest, since the last reset or change of method or bundle."""
    current_frozen_balanced_accuracy: float | None = None


class Recent:
    """Fading sums of per-image values."""

    def __init__(self, sums: Tensors | None = None) -> None:
        self.sums = sums or {}

    def add(self, **values: Array) -> None:
        count = len(next(iter(values.values())))
        shares = KEEP ** np.arange(count - 1, -1, -1)
        for name, value in {**values, "count": np.ones(count)}.items():
            self.sums[name] = np.asarray(KEEP**count * self.sums.get(name, 0.0) + shares @ value)

    def signs(self, sources: Sources, classes: list[str]) -> dict[str, object]:
        if not self.sums:
            return {}
        count = float(self.sums["count"])
        squared_shares = count * (2 - count * (1 - KEEP)) / (1 + KEEP)
        projected, frozen = (self.sums[name].astype(np.float32) for name in ("projected", "frozen"))
        means = {name: (total / count).tolist() for name, total in self.sums.items() if name in Vitals.model_fields}
        for whose in ("", "frozen_"):
            shares = self.sums[f"{whose}answers"] / count
            commonest = np.argsort(-shares, kind="stable")[:COMMONEST]
            means[f"{whose}predicted_classes"] = {classes[c]: shares[c] for c in commonest if shares[c]}
            means[f"{whose}variety"] = 1 / np.square(shares).sum()
        means["estimated_accuracy"] = float(self.sums["estimates"].min() / count)
        return means | {"shift": sources.shift_score(projected, frozen, squared_shares)}
