"""The limit: a bare loop that only decodes and runs the encoder."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np

from acclimate.models.encoders.runtime import Runtime
from acclimate.models.images.preprocessing import Preprocessing


def bare_loop(
    preprocessing: Preprocessing, runtime: Runtime, images: list[bytes], seconds: float, loops: int, batch: int
) -> dict[str, float]:
    """One loop spreads its batches over all cores. Of several, each keeps to one."""

    def loop(_: int) -> list[float]:
        files, times = cycle(images), []
        while sum(times[1:]) < seconds:
            start = time.perf_counter()
            runtime(np.array([preprocessing.pixels(next(files)) for _ in range(batch)]), spread=loops == 1)
            times.append(time.perf_counter() - start)
        return times[1:]  # the first warms it up

    with ThreadPoolExecutor(loops) as threads:
        found = list(threads.map(loop, range(loops)))
    median, p99 = np.percentile(1000 * np.concatenate(found), [50, 99]).tolist()
    return {"rate": sum(batch * len(times) / sum(times) for times in found), "median": median, "p99": p99}
