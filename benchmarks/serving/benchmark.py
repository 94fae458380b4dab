"""The servers, ready to be measured on one encoder and the same JPEGs."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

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
from .report import LIMIT, OURS, OURS_FROZEN

WARM_UP, BUSIEST, TRIAL = Load(32, 2), Load(64, 8), Load(64, 5)
LOADS = [BUSIEST, Load(8, 4), Load(1, 3)]
LARGE = [Load(8, 5, "large"), Load(1, 3, "large")]
OURS_ALONE = [Load(clients, 3, kind) for kind in ("websocket", "retry keys") for clients in (64, 8, 1)]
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


class Benchmark:
    DRAINING = 2 * cores()  # images

    def __init__(self, work: Path, bundle: Path, folder: Path) -> None:
        self.work, self.path, self.bundle = work, bundle, Bundle.read(bundle)
        if "int8" not in self.bundle.graphs:
            sys.exit(f"{bundle} has no INT8 encoder. Train one on more images.")
        self.small = some_jpegs(folder, 256)
        self.large = [twelve_megapixels(self.small, seed) for seed in range(4)]
        self.runtimes = {precision: self.bundle.runtime("cpu", precision) for precision in self.bundle.graphs}
        self.rows: list[dict] = []
        servers.prepare_peers(work, self.bundle)
        files = np.random.default_rng(0).choice(np.array(images_under(folder)), WINDOW)
        z = features_of(files, self.bundle.manifest.preprocessing, self.runtimes["int8"])
        for method in ("refit", "frozen"):
            (work / f"{method}.db").unlink(missing_ok=True)
            # Each is at another point between two fits, as real streams would be.
            store_streams(work / f"{method}.db", self.bundle, z, method, [WINDOW + i % PERIOD for i in range(STREAMS)])

    def best_setup(self, name: str, engine: str) -> dict[str, int]:
        def rate(setup: dict[str, int]) -> float:
            if name == LIMIT:
                found = self.loop(engine, self.small, TRIAL.seconds, setup)
            else:
                with self.peer(name, engine, setup) as server:
                    self.under(server, WARM_UP)
                    found = self.under(server, TRIAL)
            print(f"Trying {name}, {engine}, {setup}: {found['rate']:.1f}", file=sys.stderr)
            return found["rate"]

        return max(LOOP_SETUPS if name == LIMIT else PEER_SETUPS, key=rate)

    def measure(self, name: str, engine: str, setup: dict[str, int] | None) -> None:
        loads = (
            LOADS + LARGE * (engine == "int8" and name != OURS_FROZEN) + OURS_ALONE * ((name, engine) == (OURS, "int8"))
        )
        note = partial(self.note, name, engine)
        if name == LIMIT:
            for load in (load for load in loads if load != LOADS[1]):
                images = self.large if load.kind == "large" else self.small
                note(
                    load,
                    self.loop(engine, images, load.seconds, setup if load.clients > 1 else {"loops": 1, "batch": 1}),
                )
            return
        apart = [load for load in loads if setup and load.clients == 1]
        with self.peer(name, engine, setup) if setup else self.ours(name, engine) as server:
            self.under(server, WARM_UP)
            for load in (load for load in loads if load not in apart):
                note(load, self.under(server, load))
                if load == LOADS[1]:
                    note(None, {"ready": server.ready_seconds, "megabytes": server.megabytes()})
        if apart:  # a peer cannot change how it uses the cores while it runs
            with self.peer(name, engine, FOR_ONE_CLIENT) as server:
                for load in apart:
                    note(load, self.under(server, load))

    def note(self, name: str, engine: str, load: Load | None, found: dict[str, float]) -> None:
        self.rows.append({"server": name, "engine": engine} | (vars(load) if load else {}) | found)
        print(self.rows[-1], file=sys.stderr)

    def loop(self, engine: str, images: list[bytes], seconds: float, setup: dict[str, int]) -> dict[str, float]:
        return bare_loop(self.bundle.manifest.preprocessing, self.runtimes[engine], images, seconds, **setup)

    def under(self, server: servers.Running, load: Load) -> dict[str, float]:
        send = over_websockets if load.kind == "websocket" else over_http
        found = send(server.endpoint, self.large if load.kind == "large" else self.small, load)
        for _ in range(self.DRAINING):  # what the clients left behind must not slow the next load
            server.answer(self.small[0])
        return found

    @contextmanager
    def peer(self, name: str, engine: str, setup: dict[str, int]) -> Iterator[servers.Running]:
        runtime = self.runtimes["fp32" if engine == "torch" else engine]
        z = runtime(self.bundle.manifest.preprocessing.pixels(self.small[0])[None])
        powers = np.exp(self.bundle.heads.logits(z)[0, -1])
        with servers.peer(self.work, name, engine, setup, self.small[0]) as server:
            chances = server.answer(self.small[0])["probabilities"]
            found = [chances[name] for name in self.bundle.manifest.classes]
            np.testing.assert_allclose(found, powers / powers.sum(), atol=1e-3, err_msg=f"{name} answers wrongly")
            yield server

    @contextmanager
    def ours(self, name: str, precision: str) -> Iterator[servers.Running]:
        store, stop = self.work / ("refit.db" if name == OURS else "frozen.db"), threading.Event()
        with (
            servers.acclimate(self.work, self.path, store, precision, self.small[0]) as server,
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
            assert answer["recorded"] and answer["adapted"] == (name == OURS)
            assert len(streams) == STREAMS and all(stream["images"] > WINDOW for stream in streams)
