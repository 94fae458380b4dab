"""ARM (Zhang et al., 2021): ERM on an encoder that sees each image in the context of a batch from its domain.

A small network makes a map of each image, and the context is the batch's mean map. The paper gives it to the backbone
as more channels. Here it is added to the image, so that any pretrained backbone can take it.
"""

import numpy as np
from torch import Tensor, nn

from ....models.arrays import Array
from ....models.encoders.encoder import Encoder
from ....models.encoders.runtime import TorchRuntime
from ...data.dataset import Dataset
from ...data.features import features_of

CHANNELS, KERNEL = 64, 5


class ContextEncoder(Encoder):
    def __init__(self, plain: Encoder) -> None:
        super().__init__(plain.backbone, plain.preprocessing, plain.config)
        sides = [(3, CHANNELS), (CHANNELS, CHANNELS), (CHANNELS, 3)]
        first, second, last = (nn.Conv2d(*pair, KERNEL, padding=KERNEL // 2) for pair in sides)
        for weight in last.parameters():  # so it starts as the plain encoder
            nn.init.zeros_(weight)
        self.context = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)

    def forward(self, pixels: Tensor, domains: int = 1) -> Tensor:
        """The images are an equal run from each of so many domains."""
        images = self.normalised(pixels)
        context = self.context(images).unflatten(0, (domains, -1)).mean(1)
        return self.backbone(images + context.repeat_interleave(len(images) // domains, 0))


def encoded(encoder: Encoder, data: Dataset, doing: str = "") -> Array:
    """Any encoder's features. ARM's batches are of one domain, and shuffled, or they would give the class away."""
    runtime = TorchRuntime(encoder)
    if not isinstance(encoder, ContextEncoder):
        return features_of(data.images, encoder.preprocessing, runtime, doing)
    z, random = np.empty((len(data), encoder.width), np.float32), np.random.default_rng(0)
    for domain in np.unique(data.origins):
        rows = random.permutation(np.flatnonzero(data.origins == domain))
        z[rows] = features_of(data.images[rows], encoder.preprocessing, runtime, doing)
    return z
