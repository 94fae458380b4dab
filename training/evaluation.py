"""What adaptation would do, found by replaying labelled images through the server's own streams."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..models.bundle import Bundle, Figures
from ..models.errors import unknown
from ..models.runtime import Runtime
from ..models.stream import Stream
from ..models.stream_settings import DEFAULT_METHOD, StreamSettings
from .data import read_folder
from .features import check_readable, features_of
from .scenarios import SCENARIOS
from .scores import figures


class Result(Figures):
    domain: str
    method: str
    scenario: str


def evaluate(
    bundle: Bundle,
    runtime: Runtime,
    data: Path,
    domains: Sequence[str],
    methods: Sequence[str],
    scenarios: Sequence[str],
    seed: int,
) -> list[Result]:
    settings = [StreamSettings.parse({"method": method}) for method in methods or ["frozen", DEFAULT_METHOD]]
    for scenario in scenarios:
        if scenario not in SCENARIOS:
            raise unknown("scenario", scenario, SCENARIOS)
    found = read_folder(data)
    images = found.only(domains or found.domains, bundle.manifest.classes)
    check_readable(images.paths, bundle.manifest.preprocessing)
    z = features_of(images.paths, bundle.manifest.preprocessing, runtime, "Features")
    results = []
    for k, domain in enumerate(images.domains):
        own = np.flatnonzero(images.origins == k)
        for scenario in scenarios or ["as-is", "shuffled"]:
            rows = own[SCENARIOS[scenario](images.labels[own], np.random.default_rng(seed))]
            for chosen in settings:
                scored = figures(Stream(bundle, chosen).predict(z[rows]).probabilities, images.labels[rows])
                results.append(Result(domain=domain, method=chosen.method, scenario=scenario, **dict(scored)))
    return results
