"""Labelled images on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ..models.arrays import Array
from ..models.errors import AcclimateError, unknown
from ..models.files import images_in, images_under, subfolders

VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    domains: list[str]
    paths: Array  # [N]
    labels: Array  # [N], into `classes`
    origins: Array  # [N], into `domains`

    @classmethod
    def of(cls, rows: Sequence[tuple[Path, str, str]], classes: list[str] | None = None) -> Self:
        """From (path, class, domain) rows. Given `classes` are the only ones allowed."""
        classes = classes or sorted({label for _, label, _ in rows})
        domains = sorted({domain for _, _, domain in rows})
        class_numbers = {name: number for number, name in enumerate(classes)}
        domain_numbers = {name: number for number, name in enumerate(domains)}
        for path, label, _ in rows:
            if label not in class_numbers:
                raise AcclimateError(f"{path} is of a class that the model lacks. {unknown('class', label, classes)}")
        return cls(
            classes,
            domains,
            paths=np.array([path for path, _, _ in rows], dtype=object),
            labels=np.array([class_numbers[label] for _, label, _ in rows], dtype=np.int64),
            origins=np.array([domain_numbers[domain] for _, _, domain in rows], dtype=np.int64),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Array) -> Self:
        return replace(self, paths=self.paths[rows], labels=self.labels[rows], origins=self.origins[rows])

    def only(self, domains: Sequence[str], classes: list[str] | None = None) -> Self:
        """The named domains, with their own classes unless those are given."""
        for name in domains:
            if name not in self.domains:
                raise unknown("domain", name, self.domains)
        rows = [
            (path, self.classes[label], self.domains[origin])
            for path, label, origin in zip(self.paths, self.labels, self.origins, strict=True)
            if self.domains[origin] in domains
        ]
        return self.of(rows, classes)

    def split(self, seed: int) -> tuple[Self, Self]:
        """Training and validation images: a like share of each class of each domain is held back."""
        random = np.random.default_rng(seed)
        cells = self.origins * len(self.classes) + self.labels
        held_back = np.zeros(len(self), bool)
        for cell in np.unique(cells):
            members = random.permutation(np.flatnonzero(cells == cell))
            if len(members) > 1:
                held_back[members[: max(1, round(VALIDATION_SHARE * len(members)))]] = True
        if not held_back.any():
            raise AcclimateError("There are too few images to validate on. Give each class at least two.")
        return self.take(~held_back), self.take(held_back)


def read_folder(root: Path) -> Dataset:
    """A `domain/class/image` folder, or one domain's `class/image` folder."""
    one_domain = not any(images_under(sub) for top in subfolders(root) for sub in subfolders(top))
    rows = []
    for domain in [root] if one_domain else subfolders(root):
        if strays := images_in(domain):
            raise AcclimateError(f"{strays[0]} is in no class's folder. Lay the images out as domain/class/image.")
        name = domain.resolve().name if one_domain else domain.name
        rows += [(path, label.name, name) for label in subfolders(domain) for path in images_under(label)]
    if not rows:
        raise AcclimateError(f"There are no images in {root}. Lay them out as domain/class/image.")
    return Dataset.of(rows)
