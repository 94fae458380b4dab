"""Objectives turn a batch's outputs into a loss. K counts environments, and B the images of each."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

# DomainBed's defaults, but for `vrex`, which follows a strong cue at their 10.
# For `groupdro` it is the rate at which the environments' weights move.
WEIGHTS = {
    "erm": 0, "coral": 1, "mmd": 1, "groupdro": 0.01, "vrex": 3e3, "irm": 100, "ib-erm": 100, "ib-irm": 100, "cdann": 1,
}  # fmt: skip
# With the share of the model's rate that is left after the warm-up. At the full rate a variance's noise wipes out
# the features, and at less IRM only rescales its logits.
WARMING_UP = {"vrex": 0.1, "irm": 1, "ib-erm": 0.1, "ib-irm": 0.1}
KERNEL_RATES = (1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3)


@dataclass(frozen=True)
class Outputs:
    z: Tensor  # [K, B, D]
    logits: Tensor  # [M, K, B, C]: the pooled head's and, with M = 2, each environment's own
    labels: Tensor  # [K, B]
    environments: Tensor  # [K]

    def risks(self) -> Tensor:
        """R_k [K]."""
        labels = self.labels.expand(self.logits.shape[:-1])
        return cross_entropy(self.logits.movedim(-1, 1), labels, reduction="none").mean((0, 2))


class Objective(nn.Module):
    shares: Tensor

    def __init__(self, name: str, weight: float | None, environments: int, classes: int, width: int) -> None:
        super().__init__()
        self.name = name
        self.weight = WEIGHTS[name] if weight is None else weight
        self.warm = True
        self.register_buffer("shares", torch.zeros(environments))  # GroupDRO's log q
        self.adversary = Adversary(environments, classes, width) if name == "cdann" else None

    def forward(self, outputs: Outputs) -> Tensor:
        risks = outputs.risks()
        if self.name == "groupdro":
            return self._moved_shares(outputs).softmax(0) @ risks
        if self.adversary:
            return risks.mean() + self.adversary(outputs, self.weight)
        penalties = _PENALTIES[self.name] if self.warm else [p for p in _PENALTIES[self.name] if p is not spread]
        weight = self.weight if self.warm else min(1, self.weight)
        return risks.mean() + weight * sum(penalty(outputs) for penalty in penalties)

    def remember(self, outputs: Outputs) -> None:
        """Called once for each real step. Virtual steps must leave no trace."""
        if self.name == "groupdro":
            self.shares[outputs.environments] = self._moved_shares(outputs)

    def _moved_shares(self, outputs: Outputs) -> Tensor:
        # Centred, or an environment would gain weight just by being drawn often.
        risks = outputs.risks().detach()
        return self.shares[outputs.environments] + self.weight * (risks - risks.mean())


class Adversary(nn.Module):
    """CDANN: learns the environment from the features and the class, while the encoder learns to hide it."""

    def __init__(self, environments: int, classes: int, width: int) -> None:
        super().__init__()
        self.classes = nn.Embedding(classes, width)
        self.guess = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, environments))

    def forward(self, outputs: Outputs, weight: float) -> Tensor:
        z, labels = outputs.z, outputs.labels
        reversed_z = z.detach() - weight * (z - z.detach())
        truths = outputs.environments[:, None].expand_as(labels)
        losses = cross_entropy(self.guess(reversed_z + self.classes(labels)).mT, truths, reduction="none")
        equal_classes = 1 / labels.flatten().bincount()[labels]
        return (losses * equal_classes).sum() / equal_classes.sum()


def risk_variance(outputs: Outputs) -> Tensor:
    return outputs.risks().var(correction=0)


def invariance(outputs: Outputs) -> Tensor:
    """IRM. The derivative of an image's loss on s · logits, at s = 1, is (softmax − truth) · logits."""
    logits = outputs.logits
    slopes = ((logits.softmax(-1) - one_hot(outputs.labels, logits.shape[-1])) * logits).sum(-1).mean(0)
    return (slopes[:, ::2].mean(1) * slopes[:, 1::2].mean(1)).mean()


def spread(outputs: Outputs) -> Tensor:
    """The information bottleneck. As in DomainBed, it is off during the warm-up."""
    return outputs.z.flatten(0, 1).var(0).mean()


def coral(x: Tensor, y: Tensor) -> Tensor:
    return (x.mean(0) - y.mean(0)).square().mean() + (x.T.cov() - y.T.cov()).square().mean()


def mmd(x: Tensor, y: Tensor) -> Tensor:
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        distances = (a[:, None] - b).square().sum(-1)
        return torch.stack([(-rate * distances).exp().mean() for rate in KERNEL_RATES]).sum()

    return kernel(x, x) + kernel(y, y) - 2 * kernel(x, y)


def _over_pairs(distance: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Outputs], Tensor]:
    def penalty(outputs: Outputs) -> Tensor:
        return torch.stack([distance(x, y) for x, y in combinations(outputs.z, 2)]).mean()

    return penalty


_PENALTIES: dict[str, list[Callable[[Outputs], Tensor]]] = {
    "erm": [],
    "coral": [_over_pairs(coral)],
    "mmd": [_over_pairs(mmd)],
    "vrex": [risk_variance],
    "irm": [invariance],
    "ib-erm": [spread],
    "ib-irm": [invariance, spread],
}
