"""Fish (Shi et al., 2022): a step on each environment in turn, of which the model keeps the share `weight`.

On average, that raises the inner products of the environments' gradients.
"""

import torch

from ....models.errors import AcclimateError
from .contract import Objective, Sizes, Step


class Fish(Objective):
    def __init__(self, weight: float, sizes: Sizes) -> None:
        if not 0 < weight <= 1:
            raise AcclimateError("For fish, penalty_weight is the share of a step to keep. Give one over 0, up to 1.")
        super().__init__(weight, sizes)

    def take(self, step: Step) -> None:
        before = {name: theta.detach().clone() for name, theta in step.weights.items()}
        for k in self.random().permutation(step.rows).tolist():
            step.descend(step.risk([k]))
        with torch.no_grad():
            for name, theta in step.weights.items():
                theta.lerp_(before[name], 1 - self.weight)
