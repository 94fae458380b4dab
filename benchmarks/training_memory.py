"""Training's peak memory at 10,000 and at 100,000 images.

python -m benchmarks.training_memory
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from .tables import print_table

WIDTH = 128  # of conv4's features


def peak_megabytes(images: int, scratch: Path) -> float:
    """Decoded, the larger set's images would take 1.2 GB."""
    random = np.random.default_rng(0)
    for i in range(images):
        folder = scratch / "data" / f"site-{i % 3}" / f"class-{i % 4}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((64, 64)).save(folder / f"{i}.jpg")
    options = ["--backbone", "conv4", "--image-size", "8", "--steps", "20", "--out", str(scratch / "bundle")]
    command = [sys.executable, "-P", "-m", "acclimate", "train", str(scratch / "data"), *options]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1000


def main() -> None:
    rows = []
    for images in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(
                [f"{images:,}", f"{peak_megabytes(images, Path(scratch)):,.0f}", f"{4e-6 * WIDTH * images:.0f}"]
            )
    print_table("Megabytes", ["Images", "Peak memory", "One copy of the features"], rows)


if __name__ == "__main__":
    main()
