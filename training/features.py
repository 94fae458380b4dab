"""Passes over a data set's images."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..models.arrays import Array
from ..models.errors import AcclimateError
from ..models.images import Preprocessing
from ..models.runtime import BATCH, Runtime, cores, rounded
from .progress import track


def pixel_batches(paths: Array, preprocessing: Preprocessing, size: int = BATCH) -> Iterator[Array]:
    with ThreadPoolExecutor(cores()) as decoders:
        for start in range(0, len(paths), size):
            yield np.stack(list(decoders.map(preprocessing.pixels, paths[start : start + size])))


def features_of(paths: Array, preprocessing: Preprocessing, runtime: Runtime, doing: str = "") -> Array:
    """float32 [N, D], rounded as a server's are. With `doing`, under a progress bar."""
    batches = pixel_batches(paths, preprocessing)
    if doing:
        batches = track(batches, -(-len(paths) // BATCH), doing)
    return np.concatenate([rounded(runtime(pixels)) for pixels in batches]).astype(np.float32)


def check_readable(paths: Array, preprocessing: Preprocessing) -> None:
    """Names every unreadable image at once, before any time is spent on the rest."""

    def fault(path: Path) -> str | None:
        try:
            preprocessing.open(path)
        except AcclimateError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(cores()) as decoders:
        faults = [text for text in track(decoders.map(fault, paths), len(paths), "Checking images") if text]
    if faults:
        raise AcclimateError("\n".join(faults), "bad_image")
