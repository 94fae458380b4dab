"""The time that the console's list takes with 100,000 streams, which are copies of one.

python -m benchmarks.fleet BUNDLE IMAGES
"""

import argparse
import sqlite3
import statistics
import tempfile
import timeit
from contextlib import closing
from pathlib import Path

import httpx

from acclimate import Client
from acclimate.cli.launch import running_server
from acclimate.models.images.files import images_under

from .tables import print_table

STREAMS = 100_000
COPY = f"""
WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {STREAMS})
INSERT INTO streams (id, owner, name, slot, settings, scorecard, locked, bundle, severity, silent_at)
SELECT n, owner, 'camera-' || n, slot, settings, scorecard, locked, bundle, n % 320, silent_at FROM numbers, streams;
INSERT INTO progress (stream_id, model, epoch, events, vitals, time, size)
SELECT id, model, 1, 0, vitals, time, 0 FROM streams, progress WHERE id > 1;
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path, help="Laid out class/image.")
    arguments = parser.parse_args()
    files = images_under(arguments.images)[::10]
    with tempfile.TemporaryDirectory() as folder:
        with running_server(arguments.bundle, store := Path(folder, "store.db")) as (url, _), Client(url) as client:
            answers = client.stream("camera-1").predict(files)
            client.label({"id": a.id, "true_label": f.parent.name} for a, f in zip(answers, files, strict=True))
        with closing(sqlite3.connect(store)) as db:
            db.executescript(COPY)
        with running_server(arguments.bundle, store) as (url, _):

            def seconds(search: str) -> str:
                query = {"sort": "status", "limit": 25, "search": search}
                times = timeit.repeat(lambda: httpx.get(f"{url}/v1/streams", params=query).raise_for_status(), number=1)
                return f"{statistics.median(times):.2f}"

            rows = [["The worst 25, with the counts", seconds("")], ["The same for a search", seconds("A-99")]]
    print_table(f"{STREAMS:,} streams", ["", "Seconds"], rows)


if __name__ == "__main__":
    main()
