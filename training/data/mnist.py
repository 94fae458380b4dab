"""The built-in sets, made from the 70,000 MNIST digits. Each domain takes its own share of them."""

import gzip
import sys
import zlib
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from ...models.arrays import Array
from ...models.errors import AcclimateError
from .dataset import Entry

BUILT_IN = ("rotated-mnist", "colored-mnist")
ANGLES = (0, 15, 30, 45, 60, 75)
SOURCE_AGREEMENTS = {"source-90": 0.9, "source-80": 0.8}
TARGET, COLOUR_AGREEMENT = "target", 0.1
LABEL_NOISE = 0.25


def mnist_entries(name: str, folder: Path | None, colour_agreement: float) -> list[Entry]:
    pixels, digits = read_mnist(folder or _downloaded())
    random = np.random.default_rng(0)  # the set is the same whatever the training's seed
    order = random.permutation(len(digits))
    if name == "rotated-mnist":
        return [
            Entry(rotated(pixels[i], angle), str(digits[i]), str(angle))
            for k, angle in enumerate(ANGLES)
            for i in order[k :: len(ANGLES)]
        ]
    entries = []
    for k, (domain, agreement) in enumerate({**SOURCE_AGREEMENTS, TARGET: colour_agreement}.items()):
        rows = order[k::3]
        low = (digits[rows] < 5) ^ (random.random(len(rows)) < LABEL_NOISE)
        green = low ^ (random.random(len(rows)) >= agreement)
        coloured = np.zeros((len(rows), 28, 28, 3), np.uint8)
        coloured[np.arange(len(rows)), :, :, green.astype(int)] = pixels[rows]
        entries += [
            Entry(image, "0-4" if is_low else "5-9", domain) for image, is_low in zip(coloured, low, strict=True)
        ]
    return entries


def rotated(digit: Array, angle: float) -> Array:
    return np.asarray(Image.fromarray(digit).rotate(angle, Image.Resampling.BILINEAR))


def read_mnist(folder: Path) -> tuple[Array, Array]:
    """Pixels [N, 28, 28] and digits [N], from the four standard files, gzipped or not."""

    def read(name: str, header: int) -> Array:
        if not (file := next((path for path in sorted(folder.rglob(name)) if path.is_file()), None)):
            raise AcclimateError(f"{folder} has no file {name}. Name the folder that holds the four MNIST files.")
        content = file.read_bytes()
        return np.frombuffer(gzip.decompress(content) if file.suffix == ".gz" else content, np.uint8, offset=header)

    try:
        digits = np.concatenate([read(f"{part}-labels?idx1-ubyte*", 8) for part in ("train", "t10k")])
        pixels = np.concatenate([read(f"{part}-images?idx3-ubyte*", 16) for part in ("train", "t10k")])
        return pixels.reshape(len(digits), 28, 28), digits
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        raise AcclimateError(f"The MNIST files in {folder} are damaged. Get them again.") from None


def _downloaded() -> Path:
    import torch
    from torchvision.datasets import MNIST

    try:
        with redirect_stdout(sys.stderr):
            return Path(MNIST(torch.hub.get_dir(), download=True).raw_folder)
    except (OSError, RuntimeError):
        raise AcclimateError("Cannot download MNIST. Name a folder that holds its four files with --mnist.") from None
