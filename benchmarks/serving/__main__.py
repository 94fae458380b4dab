"""Starts each server in turn, several times over, on the same encoder and JPEGs. It needs Linux and wrk.

python -m benchmarks.serving WORK BUNDLE FOLDER_OF_JPEGS DEMO_BUNDLE
"""

import argparse
import json
import os
from pathlib import Path

from . import servers
from .benchmark import Benchmark
from .report import LIMIT, OURS, OURS_FROZEN, hardware, publish


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "bundle", "images", "demo_bundle"):
        parser.add_argument(name, type=lambda text: Path(os.path.realpath(text)))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    (work := arguments.work).mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(work, arguments.bundle, arguments.images)

    # Those that are compared run close together, since a machine's speed drifts.
    order = [(LIMIT, "int8"), (OURS_FROZEN, "int8"), (OURS, "int8")]
    order += [(name, engine) for engine in ("int8", "torch", "fp32") for name in reversed(servers.PEERS)]
    order += [(OURS, "fp32"), (LIMIT, "fp32")]
    setups = {one: None if one[0] in (OURS, OURS_FROZEN) else benchmark.best_setup(*one) for one in order}
    chosen = [{"server": name, "engine": engine, "setup": setup} for (name, engine), setup in setups.items()]
    results = {"hardware": hardware(), "servers": chosen, "rows": benchmark.rows}
    for _ in range(arguments.rounds):
        for one in order:
            benchmark.measure(*one, setups[one])
        with servers.acclimate(work, arguments.demo_bundle, None, "auto", benchmark.small[0]) as server:
            benchmark.note(OURS, "demo", None, {"ready": server.ready_seconds})
        (work / "results.json").write_text(json.dumps(results))
        order.reverse()
    publish(work)


if __name__ == "__main__":
    main()
