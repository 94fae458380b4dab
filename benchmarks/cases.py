"""Trains the bundles that the adaptation benchmarks replay, and keeps their features. It resumes.

python -m benchmarks.cases WORK --pacs PACS_FOLDER --mnist MNIST_FOLDER
"""

import argparse
import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from acclimate.models.arrays import Array
from acclimate.models.bundle import Bundle
from acclimate.models.encoder import Encoder
from acclimate.models.runtime import OnnxRuntime
from acclimate.training.data import Dataset, read_folder
from acclimate.training.export import export_graph
from acclimate.training.features import features_of, pixel_batches
from acclimate.training.probe import fit_heads
from acclimate.training.settings import TrainingSettings
from acclimate.training.train import assemble, train_bundle

FROZEN = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
FAMILIES = ["resnet18", "fine-tuned", "resnet50", "mnist"]
SOURCE_ANGLES, TARGET_ANGLES = (15, 30, 45), (0, 5, 55, 60, 75)
DIGITS_EACH = 2500


@dataclass(frozen=True)
class Case:
    """A bundle, and the features of every domain's images under it."""

    bundle: Bundle
    domains: list[str]
    z: Array
    labels: Array
    origins: Array
    held_back: Array  # the source images that the bundle was not trained on

    @property
    def targets(self) -> list[str]:
        return [name for name in self.domains if name not in self.bundle.manifest.domains]

    def rows(self, domain: str) -> Array:
        own = self.origins == self.domains.index(domain)
        return np.flatnonzero(own if domain in self.targets else own & self.held_back)


def cases(work: Path, family: str) -> Iterator[Case]:
    for file in sorted((work / family).glob("*.npz")):
        kept = dict(np.load(file))
        domains, z = kept.pop("domains").tolist(), kept.pop("z").astype(np.float32)
        yield Case(Bundle.read(file.with_suffix("")), domains, z, **kept)


def _keep(place: Path, bundle: Bundle, data: Dataset, z: Array) -> None:
    _, validation = data.only(bundle.manifest.domains).split(seed=0)
    held_back = np.isin(data.paths.astype(str), validation.paths.astype(str))
    columns = {"z": z.astype(np.float16), "labels": data.labels, "origins": data.origins, "held_back": held_back}
    np.savez(place.with_suffix(".npz"), domains=data.domains, **columns)


def _frozen(work: Path, family: str, folder: Path) -> None:
    """As `train --freeze-encoder` does for each held-out domain, but with the features computed once."""
    data = read_folder(folder)
    if (work / family / f"{data.domains[-1]}.npz").exists():
        return
    settings = TrainingSettings(backbone=FROZEN[family], freeze_encoder=True)
    encoder = Encoder.new(settings.backbone, None)
    graph = export_graph(encoder, next(pixel_batches(data.paths[:2], encoder.preprocessing)))
    z = features_of(data.paths, encoder.preprocessing, OnnxRuntime(graph), family)
    row_of = {path: row for row, path in enumerate(data.paths)}
    for target in data.domains:
        train, validation = data.only([name for name in data.domains if name != target]).split(seed=0)
        z_train, z_validation = (z[[row_of[path] for path in part.paths]] for part in (train, validation))
        heads = fit_heads(z_train, train, domain_heads=True)
        bundle = assemble(encoder, graph, heads, z_train, train, z_validation, validation, settings)
        bundle.write(work / family / target, overwrite=True)
        _keep(work / family / target, bundle, data, z)


def _trained(place: Path, folder: Path, **options: object) -> None:
    if not place.with_suffix(".npz").exists():
        bundle, data = train_bundle(folder, place, TrainingSettings.parse(options), overwrite=True), read_folder(folder)
        runtime = bundle.runtime(precision="fp32")
        _keep(place, bundle, data, features_of(data.paths, bundle.manifest.preprocessing, runtime, "All features"))


def _write_digits(mnist: Path, folder: Path) -> None:
    def read(name: str, header: int) -> Array:
        return np.frombuffer(gzip.decompress((mnist / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)

    pixels, labels = read("train-images-idx3", 16).reshape(-1, 28, 28), read("train-labels-idx1", 8)
    for i, angle in enumerate(np.repeat(SOURCE_ANGLES + TARGET_ANGLES, DIGITS_EACH)):
        place = folder / f"{angle:02}" / str(labels[i])
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[i]).rotate(angle, Image.Resampling.BILINEAR).save(place / f"{i}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--pacs", type=Path, required=True)
    parser.add_argument("--mnist", type=Path, required=True)
    arguments = parser.parse_args()
    work, pacs = arguments.work, arguments.pacs
    _frozen(work, "resnet18", pacs)
    _write_digits(arguments.mnist, work / "digits")
    holdout = [f"{angle:02}" for angle in TARGET_ANGLES]
    _trained(work / "mnist/rotated", work / "digits", backbone="conv4", steps=600, holdout=holdout)
    for target in read_folder(pacs).domains:
        _trained(work / "fine-tuned" / target, pacs, steps=300, image_size=160, holdout=target)
    _frozen(work, "resnet50", pacs)


if __name__ == "__main__":
    main()
