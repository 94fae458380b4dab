"""Trains the bundles that the adaptation benchmarks replay, and keeps their features. It resumes.

python -m benchmarks.cases WORK --pacs PACS_FOLDER --mnist MNIST_FOLDER --fashion FASHION_MNIST_FOLDER
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from acclimate.models.arrays import Array
from acclimate.models.bundle import Bundle
from acclimate.models.runtime import OnnxRuntime
from acclimate.training.balance import Balance
from acclimate.training.data import Dataset
from acclimate.training.export import export_graph
from acclimate.training.features import features_of, pixel_batches
from acclimate.training.listing import list_images
from acclimate.training.probe import choose_decay, fit_heads
from acclimate.training.settings import TrainingSettings
from acclimate.training.split import divide
from acclimate.training.start import start
from acclimate.training.train import assemble, train_bundle

from .looks import DIGITS, FASHION, Looks, write_domains

FROZEN = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k", "dinov2": "facebook/dinov2-small"}
FAMILIES = ["resnet18", "fine-tuned", "resnet50", "mnist", "fashion"]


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


def _keep(place: Path, bundle: Bundle, data: Dataset, z: Array, validation: Dataset) -> None:
    held_back = np.isin(data.images.astype(str), validation.images.astype(str))
    columns = {"z": z.astype(np.float16), "labels": data.labels, "origins": data.origins, "held_back": held_back}
    np.savez(place.with_suffix(".npz"), domains=data.domains, **columns)


def train_frozen(work: Path, family: str, folder: Path) -> None:
    """As `train --freeze-encoder` does for each held-out domain, but with the features computed once."""
    data = Dataset.of(entries := list_images(folder))
    if (work / family / f"{data.domains[-1]}.npz").exists():
        return
    first = start(TrainingSettings(backbone=FROZEN[family], freeze_encoder=True))
    encoder, preprocessing = first.encoder, first.encoder.preprocessing
    graph = export_graph(encoder, next(pixel_batches(data.images[:2], preprocessing)))
    z = features_of(data.images, preprocessing, OnnxRuntime(graph), family)
    row_of = {path: row for row, path in enumerate(data.images)}
    for target in data.domains:
        settings = first.settings.with_defaults(holdout=[target])
        division = divide(entries, preprocessing, settings)
        train, validation = division.train, division.validation
        z_train, z_validation = (z[[row_of[path] for path in part.images]] for part in (train, validation))
        balance = Balance.of(train, domain_heads=True)
        heads = fit_heads(z_train, train, balance, choose_decay(z_train, train, balance, z_validation, validation))
        bundle = assemble(encoder, graph, heads, z_train, train, z_validation, validation, settings)
        bundle.write(work / family / target, overwrite=True)
        _keep(work / family / target, bundle, data, z, validation)


def _trained(place: Path, folder: Path, **options: object) -> None:
    if not place.with_suffix(".npz").exists():
        settings = TrainingSettings.parse(options)
        bundle = train_bundle(folder, place, settings, overwrite=True, resume=True)
        data, preprocessing = Dataset.of(entries := list_images(folder)), bundle.manifest.preprocessing
        z = features_of(data.images, preprocessing, bundle.runtime(precision="fp32"), "All features")
        _keep(place, bundle, data, z, divide(entries, preprocessing, settings).validation)


def train_conv4(work: Path, family: str, files: Path, looks: Looks) -> None:
    holdout = write_domains(files, looks, folder := work / f"{family}-images")
    _trained(work / family / "conv4", folder, backbone="conv4", steps=600, holdout=holdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    for option in ("--pacs", "--mnist", "--fashion"):
        parser.add_argument(option, type=Path, required=True)
    arguments = parser.parse_args()
    work, pacs = arguments.work, arguments.pacs
    train_frozen(work, "resnet18", pacs)
    train_conv4(work, "mnist", arguments.mnist, DIGITS)
    train_conv4(work, "fashion", arguments.fashion, FASHION)
    for target in Dataset.of(list_images(pacs)).domains:
        _trained(work / "fine-tuned" / target, pacs, steps=300, image_size=160, holdout=target)
    train_frozen(work, "resnet50", pacs)


if __name__ == "__main__":
    main()
