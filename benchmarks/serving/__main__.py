"""Acclimate, its peers and the bare encoder on the same JPEGs, in paired rounds. It needs Linux and wrk.

python -m benchmarks.serving WORK BUNDLE FOLDER_OF_JPEGS [--precision fp32] [--rounds N] [--peer NAME]...

A machine's speed drifts, so all servers are kept, and each round gives each a short load, in an order that turns round.
"""

import argparse
import os
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from . import servers
from .benchmark import FOR_ONE_CLIENT, WARM_UP, Benchmark
from .load import Load
from .report import ALONE, LARGE, LIMIT, ON_TORCH, OURS, RETRYING, SOCKETS, publish

BUSY, LONE, PHOTOS = Load(32, 3), Load(1, 1), Load(8, 2, "large")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "bundle", "images"):
        parser.add_argument(name, type=lambda text: Path(os.path.realpath(text)))
    parser.add_argument("--precision", choices=("int8", "fp32"), default="int8")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--peer", action="append", choices=servers.PEERS)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(arguments.work, arguments.bundle, arguments.images, arguments.precision)
    setups = {name: benchmark.best_setup(name) for name in (LIMIT, *(arguments.peer or servers.PEERS))}
    peers = sorted(setups.keys() - {LIMIT}, key=lambda name: -setups[name].rate)
    best, found = peers[0], defaultdict(list)
    with ExitStack() as stack:
        running = {OURS: stack.enter_context(benchmark.ours())}
        running |= {name: stack.enter_context(benchmark.peer(name, setups[name].options)) for name in peers}
        running[best + ON_TORCH] = stack.enter_context(benchmark.peer(best, setups[best].options, on_torch=True))
        lone_peer = stack.enter_context(benchmark.peer(best, FOR_ONE_CLIENT))  # it cannot change while it runs
        for server in (*running.values(), lone_peer):
            benchmark.under(server, WARM_UP)
        ours, bare = partial(benchmark.under, running[OURS]), partial(benchmark.loop, setups[LIMIT].options)
        # Those that are compared stand close together.
        loads = {
            best + ALONE: partial(benchmark.under, lone_peer, LONE),
            OURS + ALONE: partial(ours, LONE),
            LIMIT + ALONE: partial(benchmark.loop, {"loops": 1, "batch": 1}, LONE),
            LIMIT: partial(bare, BUSY),
            OURS + RETRYING: partial(ours, Load(32, 3, "retry keys")),
            **{name: partial(benchmark.under, server, BUSY) for name, server in running.items()},
            OURS + SOCKETS: partial(ours, Load(32, 2, "websocket")),
            OURS + LARGE: partial(ours, PHOTOS),
            best + LARGE: partial(benchmark.under, running[best], PHOTOS),
        }
        for number in range(arguments.rounds):
            for name in list(loads)[:: -1 if number % 2 else 1]:
                found[name].append(loads[name]())
        publish(found, best, running)


if __name__ == "__main__":
    main()
