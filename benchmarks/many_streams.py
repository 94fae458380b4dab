"""Memory and latency with very many streams, whose windows are full. It needs 0.7 MB of disk for each. Linux only.

python -m benchmarks.many_streams BUNDLE FOLDER_OF_IMAGES [--streams 10000]
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np

from acclimate.cli.launch import running_server
from acclimate.models.arrays import Array, serialise
from acclimate.models.bundle import Bundle
from acclimate.models.files import images_under
from acclimate.models.identity import Reach
from acclimate.models.methods.refit import WINDOW
from acclimate.models.stream import Stream
from acclimate.models.stream_settings import StreamSettings
from acclimate.service.store import streams
from acclimate.service.store.database import open_database
from acclimate.training.features import features_of

from .soak import megabytes
from .tables import print_table

TIMED = 300


def fill(store: Path, bundle: Bundle, z: Array, count: int) -> None:
    """Stores copies of one stream, as a server that had put them away would have."""
    stream, settings = Stream(bundle, StreamSettings()), StreamSettings().model_dump(mode="json")
    stream.predict(np.random.default_rng(0).choice(z, WINDOW))
    entry = streams.Entry(0, snapshot={"settings": settings, "state": serialise(stream.state())})
    with ExitStack() as stack:
        database = open_database(f"sqlite:///{store}", stack)
        for name in range(count):
            with database.begin() as db:
                stored = streams.load(db, Reach().key(str(name)), bundle.manifest.fingerprint, settings, count)
                streams.write(db, stored.claim, entry)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--streams", type=int, default=10_000)
    arguments = parser.parse_args()
    bundle, files = Bundle.read(arguments.bundle), np.array(images_under(arguments.images))
    z = features_of(files, bundle.manifest.preprocessing, bundle.runtime("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        fill(store := Path(scratch, "store.db"), bundle, z, arguments.streams)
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
    print_table(
        f"{arguments.streams:,} streams took at most {peak:,.0f} MB", ["Stream", "Median, ms", "99th percentile"], rows
    )


if __name__ == "__main__":
    main()
