"""Memory and latency with very many streams, whose windows are full. It needs 0.7 MB of disk for each. Linux only.

python -m benchmarks.many_streams BUNDLE FOLDER_OF_IMAGES [--streams 10000]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

from acclimate.cli.launch import running_server
from acclimate.models.classifier.bundle import Bundle
from acclimate.models.images.files import images_under
from acclimate.models.streams.methods.window import WINDOW
from acclimate.training.data.features import features_of

from .full_streams import store_streams
from .soak import megabytes
from .tables import print_table

TIMED = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--streams", type=int, default=10_000)
    arguments = parser.parse_args()
    bundle, files = Bundle.read(arguments.bundle), np.array(images_under(arguments.images))
    z = features_of(files, bundle.manifest.preprocessing, bundle.runtime("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        store_streams(store := Path(scratch, "store.db"), bundle, z, "refit", [WINDOW] * arguments.streams)
        with running_server(arguments.bundle, store) as (url, process), httpx.Client(base_url=url, timeout=60) as http:

            def milliseconds(name: int) -> float:
                file, start = files[name % len(files)].read_bytes(), time.perf_counter()
                [answer] = http.post(f"/v1/streams/{name}/predict", content=file).json()["predictions"]
                assert answer["adapted"] and answer["recorded"]
                return 1000 * (time.perf_counter() - start)

            # By the last of these, memory is full, and each stream that is loaded puts another away.
            cold = [milliseconds(name) for name in range(1000)][-TIMED:]
            warm = [milliseconds(999 - i % 20) for i in range(TIMED)]
            print("Timed. Now the rest of the streams, for the memory.", file=sys.stderr, flush=True)
            for name in range(1000, arguments.streams):
                milliseconds(name)
            peak = megabytes(process.pid, "VmHWM")
    rows = (
        [name, *(f"{ms:.1f}" for ms in np.percentile(times, [50, 99]))]
        for name, times in (("Cold", cold), ("Warm", warm))
    )
    title = f"{arguments.streams:,} streams took at most {peak:,.0f} MB"
    print_table(title, ["Stream", "Median, ms", "99th percentile, ms"], rows)


if __name__ == "__main__":
    main()
