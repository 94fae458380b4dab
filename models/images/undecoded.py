"""What the header of any image file tells."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

MAX_PIXELS = 80_000_000


class Undecoded(NamedTuple):
    memory: int  # bytes, at most, while it is decoded
    decode: Callable[[], Image.Image]


def check_size(width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if width * height > limit:
        raise ValueError(f"{width}×{height} is over the limit of {limit:,} pixels")


def several(pictures: str) -> ValueError:
    return ValueError(f"it holds {pictures}, and an answer is for one picture. Save each as a file of its own")
