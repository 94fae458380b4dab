"""What INT8 does to accuracy on the held-out PACS domains, with the bundles that `benchmarks.cases` keeps.

python -m benchmarks.precision WORK PACS_FOLDER
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from acclimate.models.encoders.runtime import OnnxRuntime
from acclimate.training.data.dataset import Dataset
from acclimate.training.data.features import features_of
from acclimate.training.data.listing import list_images
from acclimate.training.export.int8 import try_int8

from .cases import Case, cases
from .replays import orders, replayed
from .tables import points, print_table


def effect(case: Case, data: Dataset) -> list[str]:
    bundle, [target] = case.bundle, case.targets
    rows = case.rows(target)
    trained_on = (case.origins != case.domains.index(target)) & ~case.held_back
    sources = data.images[trained_on], case.z[trained_on], data.take(case.held_back), case.z[case.held_back]
    graph = try_int8(bundle, bundle.encoder("cpu"), *sources, seed=0)
    quantised = replace(case, z=case.z.copy())
    quantised.z[rows] = features_of(data.images[rows], bundle.manifest.preprocessing, OnnxRuntime(graph), target)

    def accuracies(first_half: Case, second_half: Case) -> Iterator[tuple[float, float]]:
        for order in orders(case, target, "shuffled", 3):
            z = second_half.z.copy()
            z[order[: len(order) // 2]] = first_half.z[order[: len(order) // 2]]
            found = replayed(replace(case, z=z), order, "refit")
            yield found.frozen_right.mean(), found.right.mean()

    exact, rough, switched = (
        np.mean(list(accuracies(*halves)), 0) for halves in ((case, case), (quantised, quantised), (case, quantised))
    )
    manifest = bundle.manifest
    return [
        target,
        points(manifest.int8_validation.balanced_accuracy - manifest.validation.balanced_accuracy),
        f"{manifest.int8_shift:.2f}",
        "yes" if "int8" in bundle.graphs else "no",
        *(f"{exact[i]:.1%}, {points(rough[i] - exact[i])}" for i in range(2)),
        points(switched[1] - exact[1]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("pacs", type=Path)
    arguments = parser.parse_args()
    data = Dataset.of(list_images(arguments.pacs))
    print_table(
        "Accuracy in fp32, and INT8's change to it",
        ["Model", "Held out", "Validation", "Shift", "Kept", "Frozen", "refit", "refit, INT8 from halfway"],
        (
            [family, *effect(case, data)]
            for family in ("pacs-resnet18", "pacs-fine-tuned")
            for case in cases(arguments.work, family)
        ),
    )


if __name__ == "__main__":
    main()
