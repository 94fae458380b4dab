"""Images a second: the server with learning streams, against a loop over the same model in eager torch.

python -m benchmarks.throughput BUNDLE FOLDER_OF_JPEGS
"""

import argparse
import http.client
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from acclimate.cli.launch import running_server
from acclimate.models.bundle import Bundle
from acclimate.models.files import images_under

from .tables import print_table

CLIENTS = 8
IMAGES = 320
REPEATS = 3


def some_jpegs(folder: Path) -> list[bytes]:
    jpegs = np.array([path for path in images_under(folder) if path.suffix.lower() in (".jpg", ".jpeg")])
    return [path.read_bytes() for path in np.random.default_rng(0).choice(jpegs, IMAGES)]


def eager_loop(bundle: Bundle) -> Callable[[list[bytes]], None]:
    encoder = bundle.encoder("cpu").to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    weight, bias = torch.tensor(bundle.heads.weight[-1]), torch.tensor(bundle.heads.bias[-1])

    @torch.inference_mode()
    def answer(files: list[bytes]) -> None:
        for file in files:
            pixels = torch.tensor(bundle.manifest.preprocessing.pixels(file)).permute(2, 0, 1).contiguous()
            z = encoder.backbone((pixels[None] - encoder.mean) / encoder.std)
            (z @ weight.T + bias).softmax(1)

    return answer


def over_http(url: str, files: list[bytes]) -> None:
    """Each client has a stream of its own, and sends one image a request."""

    def send(client: int) -> None:
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        for file in files[client::CLIENTS]:
            connection.request("POST", f"/v1/streams/client-{client}/predict", file)
            reply = connection.getresponse()
            body = reply.read()
            assert reply.status == 200, body

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(send, range(CLIENTS)))


def rates(answer: Callable[[list[bytes]], None], files: list[bytes]) -> list[float]:
    answer(files[:64])  # to warm up
    found = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        answer(files)
        found.append(len(files) / (time.perf_counter() - start))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path)
    arguments = parser.parse_args()
    bundle = Bundle.read(arguments.bundle)
    files = some_jpegs(arguments.images)

    measured = {"Loop in eager torch": rates(eager_loop(bundle), files)}
    for precision in bundle.graphs:
        options = ["--device", "cpu", "--precision", precision]
        with (
            tempfile.TemporaryDirectory() as scratch,
            running_server(arguments.bundle, Path(scratch, "store.db"), *options) as (url, _),
        ):
            measured[f"Server, {precision}"] = rates(partial(over_http, url), files)

    loop = statistics.median(measured["Loop in eager torch"])
    rows = []
    for name, found in measured.items():
        middle = statistics.median(found)
        rows.append([name, f"{middle:.1f}", f"{min(found):.1f} to {max(found):.1f}", f"{middle / loop:.2f}"])
    print_table("Throughput", ["", "Images a second", "Range", "Ratio"], rows)


if __name__ == "__main__":
    main()
