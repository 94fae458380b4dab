"""What one busy `retrain-all` stream costs the server's other streams. It needs wrk.

python -m benchmarks.neighbours BUNDLE FOLDER_OF_JPEGS
"""

import argparse
import tempfile
import threading
import time
from itertools import cycle
from pathlib import Path

from acclimate.cli.launch import running_server
from acclimate.client import Client

from .serving.load import Endpoint, Load, over_http, some_jpegs
from .tables import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path)
    arguments = parser.parse_args()
    files = some_jpegs(arguments.images, 256)
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_server(arguments.bundle, Path(scratch, "store.db"), "--device", "cpu") as (url, _),
    ):

        def others() -> float:
            return over_http(Endpoint(url, "/v1/streams/%d/predict"), files, Load(8, 20))["rate"]

        before = others()
        stream, done = Client(url).stream("private"), threading.Event()
        stream.configure(method="retrain-all")

        def keep_busy() -> None:
            for file in cycle(files):
                stream.predict(file)
                if done.is_set():
                    return

        start, sender = time.perf_counter(), threading.Thread(target=keep_busy)
        sender.start()
        beside = others()
        done.set()
        sender.join()
        own = stream.describe().images / (time.perf_counter() - start)
    header = ["The others alone", "The others beside it", "Ratio", "The retrain-all stream"]
    print_table("Images a second", header, [[f"{before:.1f}", f"{beside:.1f}", f"{beside / before:.2f}", f"{own:.1f}"]])


if __name__ == "__main__":
    main()
