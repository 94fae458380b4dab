"""The augmented images of each training step."""

from collections.abc import Callable

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.transforms import v2

from ..models.images import Preprocessing
from .data import Dataset
from .settings import TrainingSettings


class Batches(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Item s is step s's pixels [K, B, height, width, 3] and labels [K, B]: B from each of K domains.

    It depends on the seed and s alone, whichever process makes it.
    """

    def __init__(self, data: Dataset, preprocessing: Preprocessing, settings: TrainingSettings) -> None:
        self._data = data
        self._preprocessing = preprocessing
        self._settings = settings
        self._members = [np.flatnonzero(data.origins == k) for k in range(len(data.domains))]
        self._augment = _augmentation(settings.augment, preprocessing)

    def __len__(self) -> int:
        return self._settings.steps

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        random = np.random.default_rng([self._settings.seed, step])
        each = max(1, self._settings.batch_size // len(self._members))
        rows = np.stack([random.choice(own, each, replace=len(own) < each) for own in self._members])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(random.integers(2**63)))
            images = [self._augment(self._preprocessing.open(path)) for path in self._data.paths[rows.flat]]
        pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images]))
        return pixels.unflatten(0, rows.shape), torch.from_numpy(self._data.labels[rows])


def _augmentation(kind: str | None, preprocessing: Preprocessing) -> Callable[[Image], Image]:
    size = (preprocessing.height, preprocessing.width)
    if kind == "none":
        return v2.Resize(size)

    def crop(image: Image) -> Image:
        # Crops keep near the image's own shape, as serving sees all of it.
        shape = image.width / image.height
        return v2.RandomResizedCrop(size, scale=(0.7, 1), ratio=(shape * 3 / 4, shape * 4 / 3))(image)

    if kind == "crop":
        return crop
    return v2.Compose([crop, v2.RandomHorizontalFlip(), v2.ColorJitter(0.3, 0.3, 0.3, 0.3), v2.RandomGrayscale()])
