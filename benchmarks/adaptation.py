"""Every method in every scenario, on the bundles and features that `benchmarks.cases` keeps.

python -m benchmarks.adaptation WORK [--family NAME]... [--method NAME]... [--scenario NAME]...
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from acclimate.models.arrays import Array
from acclimate.models.stream import Stream
from acclimate.models.stream_settings import StreamSettings
from acclimate.training.baselines import t3a
from acclimate.training.scenarios import ACROSS_DOMAINS, SCENARIOS

from .cases import FAMILIES, Case, cases
from .tables import points, print_table

ORDERS = 3
RARE_ORDERS = 30  # one order holds only a handful of rare images
STREAMS = {
    "refit": StreamSettings(method="refit"),
    "retrain-heads": StreamSettings(method="retrain-heads"),
    "retrain-heads, no guards": StreamSettings(method="retrain-heads", guards=False, rate=1e-4),
}
METHODS = [*STREAMS, "t3a"]


def orders(case: Case, domain: str, scenario: str, count: int = ORDERS) -> Iterator[Array]:
    """Across domains, the one named is replayed with the held-back images of every source."""
    domains = {domain, *case.bundle.manifest.domains} if scenario in ACROSS_DOMAINS else {domain}
    own = np.concatenate([case.rows(name) for name in sorted(domains)])
    for seed in range(1 if scenario in ("as-is", "repeated") else count):  # `repeated` holds 20 orders itself
        yield own[SCENARIOS[scenario](case.labels[own], case.origins[own], np.random.default_rng(seed))]


def replayed(case: Case, rows: Array, method: str) -> tuple[Array, Array, float]:
    """Whether the method and the frozen model were right on each image, and the method's estimate."""
    z, labels = case.z[rows], case.labels[rows]
    if method == "t3a":
        return t3a(case.bundle, z).argmax(1) == labels, case.bundle.judge(z).probabilities.argmax(1) == labels, np.nan
    answers = Stream(case.bundle, STREAMS[method]).predict(z)
    return answers.adapted_labels == labels, answers.frozen_labels == labels, answers.estimated_accuracy()


def outcome(case: Case, domain: str, scenario: str, method: str) -> Array:
    """The gain and the estimate's error, each a mean over the orders."""
    runs = (replayed(case, rows, method) for rows in orders(case, domain, scenario))
    return np.mean([(right.mean() - frozen.mean(), abs(guess - right.mean())) for right, frozen, guess in runs], 0)


def rare_recall(places: list[tuple[Case, str]], method: str) -> float:
    """The recall of the rare class less the frozen model's, over all its images."""
    differences = []
    for case, domain in places:
        for rows in orders(case, domain, "rare", RARE_ORDERS):
            right, frozen, _ = replayed(case, rows, method)
            differences.append((right.astype(int) - frozen)[case.labels[rows] != case.labels[rows[0]]])
    return float(np.concatenate(differences).mean())


def report(family: str, found: list[Case], methods: list[str], scenarios: list[str]) -> None:
    targets = [(case, domain) for case in found for domain in case.targets]
    sources = [(case, domain) for case in found for domain in case.bundle.manifest.domains]
    on_targets = {(m, s): np.array([outcome(*place, s, m) for place in targets]) for m in methods for s in scenarios}

    def mean_and_worst(gains: Array) -> str:
        return f"{points(gains.mean())} ({points(gains.min())})"

    def on_sources(scenario: str, method: str) -> str:
        places = [(case, case.bundle.manifest.domains[0]) for case in found] if scenario in ACROSS_DOMAINS else sources
        return mean_and_worst(np.array([outcome(*place, scenario, method)[0] for place in places]))

    frozen = [f"{replayed(case, case.rows(domain), methods[0])[1].mean():.1%}" for case, domain in targets]
    first = methods[0]
    print_table(
        f"{family}: the gain of {first} in each held-out domain",
        [
            "Scenario",
            *(f"{domain}, {share}" for (_, domain), share in zip(targets, frozen, strict=True)),
            "Estimate's error",
        ],
        (
            [s, *map(points, on_targets[first, s][:, 0]), f"{100 * on_targets[first, s][:, 1].mean():.1f}"]
            for s in scenarios
        ),
    )
    print_table(
        f"{family}: mean gain (worst domain), on held-out domains and then on held-back source images",
        ["Scenario", *methods, *(f"Sources: {method}" for method in methods)],
        [
            *(
                [s, *(mean_and_worst(on_targets[m, s][:, 0]) for m in methods), *(on_sources(s, m) for m in methods)]
                for s in scenarios
            ),
            [
                "rare class's recall",
                *(points(rare_recall(places, m)) for places in (targets, sources) for m in methods),
            ],
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--family", action="append", choices=FAMILIES)
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")
    for family in arguments.family or FAMILIES:
        found = list(cases(arguments.work, family))
        report(family, found, arguments.method or METHODS, arguments.scenario or list(SCENARIOS))


if __name__ == "__main__":
    main()
