"""CDANN: a small network learns the environment from the features and the class, and the encoder learns to hide it."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from .contract import Objective, Outputs, Sizes


class CDANN(Objective):
    def __init__(self, weight: float, sizes: Sizes) -> None:
        super().__init__(weight, sizes)
        self.adversary = Adversary(*sizes)

    def forward(self, outputs: Outputs) -> Tensor:
        return outputs.risks().mean() + self.adversary(outputs, self.weight)


class Adversary(nn.Module):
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
