"""Methods in every scenario, on the bundles and features that `benchmarks.cases` keeps.

python -m benchmarks.adaptation WORK [--family NAME]... [--method NAME]... [--scenario NAME]... [--orders N] [--sources]
"""

import argparse
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, median

import numpy as np
from threadpoolctl import threadpool_limits

from acclimate.training.evaluation.scenarios import SCENARIOS

from .cases import FAMILIES, FIELD, Case, cases
from .replays import METHODS, ORDERS, Measured, Replay, measured
from .tables import Rows, percent, points, print_columns, print_joined

HEADLINE = ["shuffled", "sorted", "bursts", "long-tail", "rare", "mixed", "repeated"]
LONG = 250  # images: a shorter stream's gain is mostly chance


def streams(found: list[Case], method: str, scenarios: list[str], orders: int, sources: bool) -> list[Measured]:
    places = [(case, name) for case in found for name in (case.bundle.manifest.domains if sources else case.targets)]
    return [measured(*place, scenario, method, orders) for scenario in scenarios for place in places]


def rare_recall(replays: Sequence[Replay]) -> float:
    """The recall of the rare class less the frozen model's, over all its images."""
    changes = [(one.right.astype(int) - one.frozen_right)[one.labels != one.labels[0]] for one in replays]
    return float(np.concatenate(changes).mean())


def estimate_figures(replays: Sequence[Replay]) -> dict[str, str]:
    return {
        "Accuracy estimate: mean error": percent(fmean(one.estimate_error for one in replays)),
        "Accuracy inside the estimated range, %": percent(fmean(one.range_holds for one in replays)),
        "Estimated range: median width": percent(median(np.ptp(one.estimate.range) for one in replays)),
    }


def summary(results: Sequence[Measured]) -> dict[str, str]:
    figures = {
        "Streams that lose over 1 point": f"{sum(one.gain < -0.01 for one in results)} of {len(results)}",
    }
    if long := [one.gain for one in results if one.images >= LONG]:
        figures[f"The worst stream of {LONG} images or more"] = points(min(long))
    for scenario in dict.fromkeys(one.scenario for one in results):
        own = [one for one in results if one.scenario == scenario]
        replays, gains = [replay for one in own for replay in one.replays], [one.gain for one in own]
        figures[f"`{scenario}`"] = (
            f"{points(fmean(gains))} ({points(min(gains))}); {points(fmean(one.balanced_gain for one in own))}"
        )
        if scenario == "rare":
            figures["Change in the rare class's recall"] = points(rare_recall(replays))
        if scenario == "shuffled" and replays[0].estimate:
            figures |= estimate_figures(replays)
    return figures


def by_domain(results: Sequence[Measured]) -> Rows:
    grouped: dict[tuple[str, str], list[Measured]] = {}
    for one in results:
        grouped.setdefault((f"`{one.data_set}`", one.domain), []).append(one)
    for place, own in grouped.items():
        yield [*place, percent(own[0].frozen_accuracy), *(points(one.gain) for one in own)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--family", action="append", choices=FAMILIES)
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--orders", type=int, default=ORDERS)
    parser.add_argument("--sources", action="store_true", help="replay held-back source images, and no new domain")
    options = parser.parse_args()
    threadpool_limits(1, "blas")
    scenarios, results = options.scenario or HEADLINE, {}
    for method, family in product(options.method or ["refit"], options.family or FIELD):
        if not (found := list(cases(options.work, family))):
            parser.error(f"{options.work} has no {family}. Make it with benchmarks.cases.")
        name = f"`{family}`, {method}" if options.method else f"`{family}`"
        results[name] = streams(found, method, scenarios, options.orders, options.sources)
    print_columns("Mean gain (the worst stream's); balanced", {name: summary(own) for name, own in results.items()})
    header = ["Set", "Domain", "Frozen accuracy, %", *scenarios]
    print_joined("Each domain's gain", header, {name: by_domain(own) for name, own in results.items()}, names=2)


if __name__ == "__main__":
    main()
