"""How long a bystander waits while another key does each worst case that the limits allow.

python -m benchmarks.fairness acclimate-demo/bundle acclimate-demo/digits/turned-55 [--only WORD]
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from acclimate import AcclimateError, Client
from acclimate.cli.launch import running_server
from acclimate.models.classifier.bundle import Bundle
from acclimate.models.images.files import images_under
from acclimate.training.data.features import features_of

from .tables import print_table
from .worst_cases import CASES, GREEDY_KEY, Case, Scene

BYSTANDER_KEY = "bystander-" * 2
PAUSE_SECONDS = 0.05


def beside(case: Case, scene: Scene, keys: Path) -> list[str]:
    """The bystander uses the Python client with no retries, so each of its answers also waits for its commit."""
    case.prepare(scene)
    options = ["--device", "cpu", "--api-keys", str(keys), *case.options]
    with running_server(scene.bundle_path, scene.store, *options) as (url, process):
        client, server = Client(url, api_key=BYSTANDER_KEY, retries=0), psutil.Process(process.pid)
        stream, waits, failures, memory = client.stream("bystander"), [], 0, 0
        stream.predict(scene.files[0])
        results, sending = multiprocessing.Pipe()
        # A real client has a machine of its own. This one has a process, which gets only the time that is left over.
        greedy = multiprocessing.Process(target=lambda: sending.send(case.run(scene, url)))
        greedy.start()
        psutil.Process(greedy.pid).nice(19)
        while greedy.is_alive():
            file, start = scene.files[len(waits) % len(scene.files)], time.perf_counter()
            try:
                [answer] = stream.pipeline([file]) if case.by_socket else stream.predict(file)
                failures += not answer.recorded
            except AcclimateError:
                failures += 1
            waits.append(time.perf_counter() - start)
            memory = max(memory, server.memory_info().rss)
            time.sleep(PAUSE_SECONDS)
        lost = 1 + len(waits) - len(list(client.predictions()))
        stream.delete()
    assert results.poll(), "the greedy client failed"
    figures = [f"{statistics.median(waits):.2f}", f"{max(waits):.2f}", f"{max(failures, lost)} of {len(waits)}"]
    return [case.title, results.recv(), *figures, f"{memory / 1e6:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--only", default="", help="the cases with this in their titles")
    arguments = parser.parse_args()
    bundle, paths = Bundle.read(arguments.bundle), np.random.default_rng(0).permutation(images_under(arguments.images))
    z = features_of(paths[:1200], bundle.manifest.preprocessing, bundle.runtime("cpu", threads=1))
    files = [path.read_bytes() for path in paths[:256]]

    def row(case: Case) -> list[str]:
        with tempfile.TemporaryDirectory() as scratch:
            (keys := Path(scratch, "keys.toml")).write_text(
                f'[clients]\nlocal = "{GREEDY_KEY}"\nbystander = "{BYSTANDER_KEY}"\n'
            )
            return beside(case, Scene(arguments.bundle, bundle, z, files, Path(scratch, "store.db")), keys)

    header = ["The greedy client", "Its responses", "Median wait, s", "Longest wait, s"]
    header += ["Refused, unrecorded or lost", "Server memory, MB"]
    print_table("A bystander's images", header, (row(case) for case in CASES if arguments.only in case.title))


if __name__ == "__main__":
    main()
