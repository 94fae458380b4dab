"""Where choosing a head is worth having: with corrected heads, with independent ones, and after `improve`.

python -m benchmarks.heads WORK [--family NAME]...
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from acclimate.models.arrays import Array
from acclimate.models.classifier.heads import Heads
from acclimate.models.schemas.rule import Rule
from acclimate.training.data.dataset import Dataset
from acclimate.training.fitting.balance import Balance
from acclimate.training.fitting.probe import CORRECTION_DECAY, fit_linear
from acclimate.training.improving.improve import improved

from .cases import FAMILIES, Case, cases
from .improve import LEAST, served
from .tables import percent, print_table

RULES = [Rule(selection=name, gamma=0) for name in ("pooled", "uniform")]
RULES += [Rule(selection=name, gamma=20) for name in ("pem", "csm", "l2sm", "nnm")]


def independent(case: Case) -> Heads:
    """Each domain's head is fitted to that domain's images alone."""
    manifest, heads = case.bundle.manifest, case.bundle.heads
    weight, bias = heads.weight.copy(), heads.bias.copy()
    for k, domain in enumerate(manifest.heads[:-1]):
        rows = (case.origins == case.domains.index(domain)) & ~case.held_back
        labels = case.labels[rows]
        weights = Balance.of(Dataset(manifest.classes, [domain], labels, labels, 0 * labels), False).weights
        own = fit_linear(case.z[rows], labels, len(manifest.classes), CORRECTION_DECAY, weights)
        weight[k], bias[k] = own.weight, own.bias
    return replace(heads, weight=weight, bias=bias)


def accuracies(case: Case, heads: Heads, temperature: float, rows: Array) -> list[float]:
    answers = (heads.predict(case.z[rows], rule, temperature).probabilities.argmax(1) for rule in RULES)
    return [float((own == case.labels[rows]).mean()) for own in answers]


def measured(case: Case) -> Iterator[tuple[str, str, list[float]]]:
    bundle, target, sources = case.bundle, case.rows(case.targets[0]), np.flatnonzero(case.held_back)
    if len(bundle.manifest.heads) > 1:
        for name, heads in (("Corrected", bundle.heads), ("Independent", independent(case))):
            for place, rows in (("A new site", target), ("The sources", sources)):
                yield place, name, accuracies(case, heads, bundle.manifest.temperature, rows)
    if len(target) >= LEAST:
        site = served(case, case.targets[0], seed=0)
        new = improved(bundle, bundle.manifest.classes, [site.site])[0]
        for place, rows in (("The site that gave labels", site.later), ("The sources", sources)):
            yield place, "From `improve`", accuracies(case, new.heads, new.manifest.temperature, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--family", action="append", choices=FAMILIES)
    arguments = parser.parse_args()
    for family in arguments.family or ["pacs-resnet18", "field-resnet18"]:
        found = defaultdict(list)
        for case in cases(arguments.work, family):
            for place, heads, shares in measured(case):
                found[heads, place].append(shares)
        rows = ([*key, str(len(own)), *map(percent, np.mean(own, 0))] for key, own in found.items())
        print_table(family, ["Heads", "Measured on", "Bundles", *(f"`{rule.selection}`" for rule in RULES)], rows)


if __name__ == "__main__":
    main()
