"""The serving targets in INT8, as ratios with intervals. It needs Linux and wrk.

python -m benchmarks.serving.ratios WORK BUNDLE FOLDER_OF_JPEGS [--rounds N] [--peer NAME]...

A machine's speed drifts, so all servers stay up, and each round gives each a short load, in an order that turns round.
"""

import argparse
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from ..tables import print_table
from . import servers
from .benchmark import WARM_UP, Benchmark
from .load import Load
from .report import LIMIT, OURS, hardware

BUSY, LONE, RETRYING = Load(32, 3), Load(1, 1), Load(32, 3, "retry keys")
Figures = dict[str, float]


def paired(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float, float]:
    """The geometric mean of the rounds' ratios, and its 95% interval."""
    logs = np.log(ours / theirs)
    low, high = stats.t.interval(0.95, len(logs) - 1, logs.mean(), stats.sem(logs))
    return math.exp(logs.mean()), math.exp(low), math.exp(high)


def measured(benchmark: Benchmark, server: servers.Running, load: Load) -> Figures:
    """Its CPU time is divided among all the images that it was sent, some of which are answered after the load."""
    start, found = server.cpu_seconds(), benchmark.under(server, load)
    return found | {
        "cpu": 1000 * (server.cpu_seconds() - start) / (found["images"] + load.clients + benchmark.DRAINING)
    }


def bare(benchmark: Benchmark, seconds: float, setup: dict[str, int]) -> Figures:
    start, cpu = time.perf_counter(), time.process_time()
    found = benchmark.loop("int8", benchmark.small, seconds, setup)
    return found | {"cpu": 1000 * (time.process_time() - cpu) / (time.perf_counter() - start) / found["rate"]}


def publish(found: dict[str, list[Figures]], peers: list[str]) -> None:
    def of(name: str, figure: str) -> np.ndarray:
        return np.array([one[figure] for one in found[name]])

    def row(title: str, ours: str, theirs: str, figure: str, target: float | None = None) -> list[str]:
        ratio, low, high = paired(of(ours, figure), of(theirs, figure))
        missed = target is not None and (ratio < target if figure == "rate" else ratio > target)
        wanted = f"at {'least' if figure == 'rate' else 'most'} {target}" if target else ""
        return [title, wanted, f"{ratio:.2f} ({low:.2f} to {high:.2f})" + ", **missed**" * missed]

    best = max(peers, key=lambda name: of(name, "rate").mean())
    rows = [
        row("Throughput to the limit", OURS, LIMIT, "rate", 0.9),
        row(f"Throughput to the best peer ({best})", OURS, best, "rate", 1.05),
        row(
            "One client's median latency to the limit's", "One client", "The limit, one image at a time", "median", 1.2
        ),
        row("Throughput with retry keys, to without", "With retry keys", OURS, "rate", 0.95),
        row("CPU time for an image, to the limit's", OURS, LIMIT, "cpu"),
        row(f"CPU time for an image, to {best}'s", OURS, best, "cpu"),
    ]
    print_table(hardware(), ["Ratio", "Target", "Measured, with its 95% interval"], rows)
    figures = (
        [name, *(f"{np.median(of(name, figure)):.1f}" for figure in ("rate", "median", "cpu"))] for name in found
    )
    print_table("Medians of the rounds", ["", "Images a second", "Latency, ms", "CPU time for an image, ms"], figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "bundle", "images"):
        parser.add_argument(name, type=lambda text: Path(os.path.realpath(text)))
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--peer", action="append", choices=servers.PEERS)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    benchmark, peers = Benchmark(arguments.work, arguments.bundle, arguments.images), arguments.peer or [*servers.PEERS]
    setups, found = {name: benchmark.best_setup(name, "int8") for name in (LIMIT, *peers)}, defaultdict(list)
    with ExitStack() as running:
        others = {name: running.enter_context(benchmark.peer(name, "int8", setups[name])) for name in peers}
        ours = running.enter_context(benchmark.ours(OURS, "int8"))
        for server in (*others.values(), ours):
            benchmark.under(server, WARM_UP)
        loads: dict[str, Callable[[], Figures]] = {
            "The limit, one image at a time": partial(bare, benchmark, LONE.seconds, {"loops": 1, "batch": 1}),
            "One client": partial(measured, benchmark, ours, LONE),
            LIMIT: partial(bare, benchmark, BUSY.seconds, setups[LIMIT]),
            "With retry keys": partial(measured, benchmark, ours, RETRYING),
            OURS: partial(measured, benchmark, ours, BUSY),
        } | {name: partial(measured, benchmark, others[name], BUSY) for name in reversed(peers)}
        for number in range(arguments.rounds):
            for name in list(loads)[:: -1 if number % 2 else 1]:
                found[name].append(loads[name]())
    publish(found, peers)


if __name__ == "__main__":
    main()
