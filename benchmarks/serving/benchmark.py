"""The servers, ready to be measured on one encoder and the same JPEGs."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from acclimate.models.classifier.bundle import Bundle
from acclimate.models.encoders.runtime import cores
from acclimate.models.images.files import images_under
from acclimate.models.streams.methods.window import PERIOD, WINDOW
from acclimate.training.data.features import features_of

from ..full_streams import store_streams
from . import servers
from .limit import bare_loop
from .load import STREAMS, Load, over_http, over_websockets, some_jpegs, twelve_megapixels
from .report import LIMIT, Figures

WARM_UP, TRIAL = Load(32, 2), Load(32, 3)
SCRAPE_SECONDS = 5
FOR_ONE_CLIENT = {"workers": 1, "threads": cores(), "batch": 32}
PEER_SETUPS = [
    {"workers": cores(), "threads": 1, "batch": 2},
    {"workers": cores(), "threads": 1, "batch": 4},
    {"workers": cores(), "threads": 1, "batch": 16},
    {"workers": cores() + 1, "threads": 1, "batch": 8},
    FOR_ONE_CLIENT,
]
LOOP_SETUPS = [{"loops": cores(), "batch": batch} for batch in (1, 4, 8)] + [{"loops": 1, "batch": 32}]
DRAINING = 2 * cores()  # images


class Setup(NamedTuple):
    rate: float
    options: dict[str, int]


class Benchmark:
    def __init__(self, work: Path, bundle: Path, folder: Path, precision: str) -> None:
        self.work, self.path, self.bundle, self.precision = work, bundle, Bundle.read(bundle), precision
        if precision not in self.bundle.graphs:
            sys.exit(f"{bundle} has no INT8 encoder. Train one on more images.")
        self.small = some_jpegs(folder, 256)
        self.large = [twelve_megapixels(self.small, seed) for seed in range(4)]
        self.runtime = self.bundle.runtime("cpu", precision)
        self._peers = set[int]()
        servers.prepare_peers(work, self.bundle)
        files = np.random.default_rng(0).choice(np.array(images_under(folder)), WINDOW)
        z = features_of(files, self.bundle.manifest.preprocessing, self.runtime)
        (work / "streams.db").unlink(missing_ok=True)
        # Each is at another point between two fits, as real streams would be.
        store_streams(work / "streams.db", self.bundle, z, "refit", [WINDOW + i % PERIOD for i in range(STREAMS)])

    def best_setup(self, name: str) -> Setup:
        def tried(options: dict[str, int]) -> Setup:
            if name == LIMIT:
                found = self.loop(options, TRIAL)
            else:
                with self.peer(name, options) as server:
                    self.under(server, WARM_UP)
                    found = self.under(server, TRIAL)
            print(f"Trying {name}, {options}: {found['rate']:.1f}", file=sys.stderr)
            return Setup(found["rate"], options)

        return max(map(tried, LOOP_SETUPS if name == LIMIT else PEER_SETUPS), key=lambda setup: setup.rate)

    def loop(self, options: dict[str, int], load: Load) -> Figures:
        start, cpu = time.perf_counter(), time.process_time()
        found = bare_loop(self.bundle.manifest.preprocessing, self.runtime, self.small, load.seconds, **options)
        return found | {"cpu": 1000 * (time.process_time() - cpu) / (time.perf_counter() - start) / found["rate"]}

    def under(self, server: servers.Running, load: Load) -> Figures:
        """Its CPU time is divided among all the images that it was sent, some of which are answered after the load."""
        server.resume()
        send, start = over_websockets if load.kind == "websocket" else over_http, server.cpu_seconds()
        found = send(server.endpoint, self.large if load.kind == "large" else self.small, load)
        for _ in range(DRAINING):  # what the clients left behind must not slow the next load
            server.answer(self.small[0])
        if server.pid in self._peers:  # some poll while they are idle, which would slow the others
            server.pause()
        return found | {"cpu": 1000 * (server.cpu_seconds() - start) / (found["sent"] + DRAINING)}

    @contextmanager
    def peer(self, name: str, options: dict[str, int], on_torch: bool = False) -> Iterator[servers.Running]:
        runtime = self.bundle.runtime("cpu", "fp32") if on_torch else self.runtime
        z = runtime(self.bundle.manifest.preprocessing.pixels(self.small[0])[None])
        powers = np.exp(self.bundle.heads.logits(z)[0, -1])
        with servers.peer(self.work, name, "torch" if on_torch else self.precision, options, self.small[0]) as server:
            chances = server.answer(self.small[0])["probabilities"]
            found = [chances[name] for name in self.bundle.manifest.classes]
            np.testing.assert_allclose(found, powers / powers.sum(), atol=1e-3, err_msg=f"{name} answers wrongly")
            self._peers.add(server.pid)
            yield server

    @contextmanager
    def ours(self) -> Iterator[servers.Running]:
        store, stop = self.work / "streams.db", threading.Event()
        with (
            servers.acclimate(self.work, self.path, store, self.precision, self.small[0]) as server,
            httpx.Client(base_url=server.endpoint.url, timeout=60, trust_env=False) as http,
        ):

            def scrape() -> None:
                while not stop.wait(SCRAPE_SECONDS):
                    http.get("/metrics").raise_for_status()

            (scraper := threading.Thread(target=scrape, daemon=True)).start()
            yield server
            stop.set()
            scraper.join()
            answer, streams = server.answer(self.small[0]), http.get("/v1/streams").json()["streams"]
            assert answer["recorded"] and answer["adapted"]
            assert len(streams) == STREAMS and all(stream["images"] > WINDOW for stream in streams)
