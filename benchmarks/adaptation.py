"""Every method in every scenario, on the bundles and features that `benchmarks.cases` keeps.

python -m benchmarks.adaptation WORK [--family NAME]... [--method NAME]... [--scenario NAME]... [--orders N] [--sources]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

import numpy as np
from threadpoolctl import threadpool_limits

from acclimate.training.evaluation.scenarios import SCENARIOS

from .cases import FAMILIES, USUAL, Case, cases
from .replays import METHODS, ORDERS, Measured, Replay, measured
from .tables import percent, points, print_table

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
        "The estimate's mean error": percent(fmean(one.estimate_error for one in replays)),
        "Its range holds, %": percent(fmean(one.range_holds for one in replays)),
        "The range's median width": percent(median(np.ptp(one.estimate.range) for one in replays)),
    }


def summary(results: Sequence[Measured]) -> dict[str, str]:
    figures = {
        "Streams that lose over 1 point": f"{sum(one.gain < -0.01 for one in results)} of {len(results)}",
        f"The worst of {LONG} images or more": points(min((r.gain for r in results if r.images >= LONG), default=0)),
    }
    for scenario in dict.fromkeys(one.scenario for one in results):
        own = [one for one in results if one.scenario == scenario]
        replays, gains = [replay for one in own for replay in one.replays], [one.gain for one in own]
        figures[f"`{scenario}`: mean (worst); balanced"] = (
            f"{points(fmean(gains))} ({points(min(gains))}); {points(fmean(one.balanced_gain for one in own))}"
        )
        if scenario == "rare":
            figures["The rare class's recall"] = points(rare_recall(replays))
        if scenario == "shuffled" and replays[0].estimate:
            figures |= estimate_figures(replays)
    return figures


def report(family: str, results: dict[str, list[Measured]]) -> None:
    summaries = [summary(own) for own in results.values()]
    names = dict.fromkeys(name for figures in summaries for name in figures)
    print_table(family, ["", *results], ([name, *(one.get(name, "") for one in summaries)] for name in names))

    method, first = next(iter(results.items()))
    by_domain: dict[tuple[str, str], list[Measured]] = {}
    for one in first:
        by_domain.setdefault((one.data_set, one.domain), []).append(one)
    print_table(
        f"{family}: the gain of {method}. Frozen accuracy is in the first scenario",
        ["Set", "Domain", "Frozen", *dict.fromkeys(one.scenario for one in first)],
        (
            [*place, percent(own[0].frozen_accuracy), *(points(one.gain) for one in own)]
            for place, own in by_domain.items()
        ),
    )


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
    for family in options.family or USUAL:
        if not (found := list(cases(options.work, family))):
            print(f"{options.work} has no {family}. Make it with benchmarks.cases.")
            continue
        scenarios, methods = options.scenario or HEADLINE, options.method or ["refit", "t3a", "lame"]
        report(family, {name: streams(found, name, scenarios, options.orders, options.sources) for name in methods})


if __name__ == "__main__":
    main()
