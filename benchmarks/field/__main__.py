"""Builds the field sets as OUT/set/domain/class/image, from their public repositories. It resumes.

python -m benchmarks.field CLONES OUT [--set NAME]...

A repository that is not yet at CLONES/owner/name is cloned there from GitHub.
"""

import argparse
import hashlib
import random
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

from .sets import SETS, Sample

MOST_IMAGES = 1200  # of a domain
SHORT_SIDE = 256  # pixels, at most


def checkout(clones: Path, repository: str) -> Path:
    if not (folder := clones / repository).exists():
        subprocess.run(["git", "clone", "--depth", "1", f"https://github.com/{repository}", folder], check=True)
    return folder


def picture(sample: Sample) -> Image.Image:
    with Image.open(sample.file) as file:
        image = ImageOps.exif_transpose(file).crop(sample.box).convert("RGB")
    return ImageOps.cover(image, (SHORT_SIDE,) * 2, Image.Resampling.LANCZOS) if min(image.size) > SHORT_SIDE else image


def lay_out(samples: Iterable[Sample], folder: Path) -> Counter[str]:
    """Writes a seeded draw of each domain's distinct images, and counts them. The folder appears whole."""
    drawn = sorted(samples, key=lambda sample: (sample.file, sample.box or ()))
    random.Random(0).shuffle(drawn)
    counts, seen = Counter[str](), set()
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for sample in drawn:
            if counts[sample.domain] == MOST_IMAGES:
                continue
            image = picture(sample)
            if (digest := hashlib.sha256(image.tobytes()).hexdigest()[:16]) not in seen:
                seen.add(digest)
                counts[sample.domain] += 1
                (place := Path(scratch, "set", sample.domain, sample.label)).mkdir(parents=True, exist_ok=True)
                image.save(place / f"{digest}.jpg", quality=95)
        Path(scratch, "set").rename(folder)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--set", action="append", choices=SETS)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.set or SETS:
        if not (folder := arguments.out / name).exists():
            counts = lay_out(SETS[name](partial(checkout, arguments.clones)), folder)
            print(f"{name}: {', '.join(f'{domain} {count:,}' for domain, count in sorted(counts.items()))}", flush=True)


if __name__ == "__main__":
    main()
