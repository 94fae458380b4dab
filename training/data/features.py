"""Passes over a data set's images. None holds more than a batch of them."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...models.arrays import Array
from ...models.encoders.runtime import BATCH, Runtime, cores, rounded
from ...models.errors import AcclimateError
from ...models.images.deep import usual_white
from ...models.images.preprocessing import Preprocessing
from ...models.images.tiff import brightest_float
from ..progress import say, some, track
from .dataset import Entry

_CHECKED_AT_ONCE = 256
_NEARLY_BLACK = 64  # what 14 bits come to, when they are read as 16


def pixel_batches(images: Array, preprocessing: Preprocessing, size: int = BATCH) -> Iterator[Array]:
    with ThreadPoolExecutor(cores()) as decoders:
        for start in range(0, len(images), size):
            yield np.stack(list(decoders.map(preprocessing.pixels, images[start : start + size])))


def features_of(images: Array, preprocessing: Preprocessing, runtime: Runtime, doing: str = "") -> Array:
    """float32 [N, D], rounded as a server's are. With `doing`, under a progress bar."""
    batches = pixel_batches(images, preprocessing)
    if doing:
        batches = track(batches, -(-len(images) // BATCH), doing)
    return np.concatenate([rounded(runtime(pixels)) for pixels in batches], dtype=np.float32)


def float_white_of(entries: Sequence[Entry]) -> float:
    """One white for all float and 32-bit images: the first usual one that fits a sample of them."""
    tiffs = [e.image for e in entries if isinstance(e.image, str) and e.image.lower().endswith((".tif", ".tiff"))]
    white = usual_white(max(map(brightest_float, tiffs[:: 1 + len(tiffs) // _CHECKED_AT_ONCE]), default=0))
    if white > 1:
        say(f"Taking {white:g} as white in float and 32-bit images. white_level overrules that")
    return white


def readable(entries: Sequence[Entry], preprocessing: Preprocessing, skip: bool) -> tuple[list[Entry], Array]:
    """The entries that can be read, and a digest of each one's pixels. It names all the others at once."""

    lit = set[str]()  # domains

    def digest(entry: Entry) -> int | str:
        try:
            pixels = preprocessing.pixels(entry.image)
        except AcclimateError as error:
            return str(error)
        if pixels.max() > _NEARLY_BLACK:
            lit.add(entry.domain)
        return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8])

    with ThreadPoolExecutor(cores()) as decoders:
        parts = (entries[start : start + _CHECKED_AT_ONCE] for start in range(0, len(entries), _CHECKED_AT_ONCE))
        found = list(
            track((one for part in parts for one in decoders.map(digest, part)), len(entries), "Checking images")
        )
    faults = [one for one in found if isinstance(one, str)]
    for fault in faults:
        say(fault)
    if faults and (not skip or len(faults) == len(entries)):
        advice = (
            "Check their paths and format"
            if skip
            else "Mend them or their paths, where letter case matters, or pass --skip-unreadable"
        )
        message = f"{len(faults)} of the {len(entries)} images cannot be read. {advice}. The first: {faults[0]}"
        raise AcclimateError(message, "bad_image")
    if faults:
        say(f"Skipping those {len(faults)} images")
    kept = [entry for entry, one in zip(entries, found, strict=True) if isinstance(one, int)]
    if dark := sorted({entry.domain for entry in kept} - lit):
        whose = f" of {some(dark)}" * bool(lit)
        say(f"Warning: every image{whose} is nearly black. If they have 10 to 14 bits, set white_level, as to 4095.")
    return kept, np.array([one for one in found if isinstance(one, int)], np.uint64)
