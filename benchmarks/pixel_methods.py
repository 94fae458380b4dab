"""The methods that train the encoder, beside `refit`, on the fine-tuned bundles that `benchmarks.cases` keeps.

python -m benchmarks.pixel_methods WORK SMALL_PACS_FOLDER
"""

import argparse
from pathlib import Path

from acclimate.training.data.listing import list_images
from acclimate.training.evaluation.replay import evaluate

from .cases import cases
from .tables import points, print_table

METHODS = ["refit", "retrain-all", "tent"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("pacs", type=Path)
    arguments = parser.parse_args()
    rows = []
    for case in cases(arguments.work, "pacs-fine-tuned"):
        runtime, entries = case.bundle.runtime(precision="fp32"), list_images(arguments.pacs)
        for scenario in ("shuffled", "sorted"):
            results = evaluate(case.bundle, runtime, entries, case.targets, METHODS, [scenario], seed=0).results
            rows.append([*case.targets, scenario, *(points(result.gain) for result in results)])
    print_table("Gain", ["Domain", "Scenario", *METHODS], rows)


if __name__ == "__main__":
    main()
