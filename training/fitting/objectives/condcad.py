"""CondCAD (Ruan et al., 2022): among the images of its class, an image should lie near those of other environments.

Image i picks another of its class, j, with a chance in proportion to exp(z_i · z_j / T). The penalty is the mean of
−log P(j is of another environment), over the images for which there is such a j.
"""

import torch
from torch import Tensor

from .contract import Outputs

TEMPERATURE = 0.1
SCALE = TEMPERATURE / 0.07  # as in supervised contrastive learning


def domain_contrast(outputs: Outputs) -> Tensor:
    z, labels = outputs.z.flatten(0, 1), outputs.labels.flatten()
    environments = outputs.environments.repeat_interleave(outputs.labels.shape[1])
    same_class = (labels[:, None] == labels).fill_diagonal_(False)
    elsewhere = same_class & (environments[:, None] != environments)
    anchors = elsewhere.any(1)
    similarity = z[anchors] @ z.T / TEMPERATURE

    def log_total(among: Tensor) -> Tensor:
        return similarity.where(among[anchors], -torch.inf).logsumexp(1)

    return SCALE * (log_total(same_class) - log_total(elsewhere)).sum() / anchors.sum().clamp(min=1)
