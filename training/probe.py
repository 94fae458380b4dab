"""Fits heads to fixed features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from ..models.arrays import Array
from .data import Dataset

# Against the summed loss, on features scaled to unit variance on average.
POOLED_DECAY = 300.0
CORRECTION_DECAY = 100.0


@dataclass(frozen=True)
class Linear:
    weight: Array  # [..., C, D]
    bias: Array  # [..., C]

    def __call__(self, z: Array) -> Array:
        return z @ self.weight.T + self.bias


def fit_linear(z: Array, labels: Array, classes: int, decay: float, base: Linear | None = None) -> Linear:
    """Logistic regression, as `base` plus a weight-decayed correction."""
    centre = z.mean(0)
    spread = max(float(z.std(0).mean()), 1e-6)
    x, y = torch.tensor((z - centre) / spread), torch.tensor(labels)
    base = base or Linear(np.zeros((classes, z.shape[1]), np.float32), np.zeros(classes, np.float32))
    offset = torch.tensor(base(z))
    weight = torch.zeros(classes, z.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=200, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        # The bias decays too, a little, or a class with no images would be ruled out for good.
        penalty = (decay * weight.square().sum() + min(decay, 1.0) * bias.square().sum()) / (2 * len(x))
        total = cross_entropy(offset + x @ weight.T + bias, y) + penalty
        total.backward()
        return total.detach()

    optimiser.step(loss)
    unscaled = weight.detach().numpy() / spread
    return Linear(base.weight + unscaled, base.bias + bias.detach().numpy() - unscaled @ centre)


def fit_heads(z: Array, train: Dataset, domain_heads: bool) -> Linear:
    """[H, C, D]. Alone, a domain's head would see too little, so it is the pooled one corrected."""
    classes = len(train.classes)
    pooled = fit_linear(z, train.labels, classes, POOLED_DECAY)
    members = [train.origins == k for k in range(len(train.domains))] if domain_heads else []
    heads = [fit_linear(z[own], train.labels[own], classes, CORRECTION_DECAY, pooled) for own in members]
    heads.append(pooled)
    return Linear(np.stack([head.weight for head in heads]), np.stack([head.bias for head in heads]))
