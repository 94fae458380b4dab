"""From a file's bytes to an upright RGB picture."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, UnidentifiedImageError

from ..arrays import Array

# Pillow knows many more, some through outside programs. None of those may see a client's bytes.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
MAX_PIXELS = 80_000_000
# By EXIF orientation. Pillow's own `exif_transpose` fails on any other tag that it cannot write again.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_COMPRESSIONS = ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS")
_TIFF_COLOURS = {"RGB": 3, "SEPARATED": 4}

register_heif_opener()


class Undecoded(NamedTuple):
    pixels: int  # or as many ordinary ones as would take its memory
    decode: Callable[[], Image.Image]


def opened(data: bytes, least_side: int, white_level: float | None) -> Undecoded:
    """Reads only the header. A JPEG will be decoded at a reduced size, but no smaller than `least_side`, if given."""
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError:
        raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if data.startswith(_TIFF_STARTS):
            return _wide_tiff(data, white_level)
        raise ValueError(f"it is not one of {', '.join(FORMATS)}") from None
    _check_size(*image.size)
    if least_side:
        image.draft("RGB", (least_side, least_side))
    return Undecoded(image.width * image.height, partial(upright_rgb, image, white_level))


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def upright_rgb(image: Image.Image, white_level: float | None = None) -> Image.Image:
    image.load()  # first, since some decoders turn the picture themselves
    turn = None
    with suppress(Exception):  # broken EXIF says nothing
        turn = _TURNS.get(image.getexif()[ExifTags.Base.Orientation])
    if is_deep(image):
        deep = np.asarray(image)
        grey = _eight_bits(deep, white_level)
        grey[deep == image.info.get("transparency", np.nan)] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        coloured = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(coloured, mask=coloured)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _eight_bits(deep: Array, white_level: float | None = None) -> Array:
    """Pillow's own conversion clips deep images instead of scaling them."""
    values = np.nan_to_num(deep.astype(np.float32), copy=False, posinf=0, neginf=0)
    # Floats and 32-bit integers have no agreed white, so take the first usual one that fits, with some overshoot.
    whites = [1, 255, 65535] if deep.dtype.kind == "f" else [65535] if deep.itemsize == 2 else [255, 65535]
    values *= 255 / (white_level or next((white for white in whites if values.max() <= 1.5 * white), whites[-1]))
    return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)


def _wide_tiff(data: bytes, white_level: float | None) -> Undecoded:
    """Float RGB, and CMYK with transparency, for which Pillow has no mode."""
    import tifffile

    page = tifffile.TiffFile(io.BytesIO(data)).pages.first
    colours = _TIFF_COLOURS.get(tifffile.PHOTOMETRIC(page.photometric).name)
    compressed_plainly = tifffile.COMPRESSION(page.compression).name in _TIFF_COMPRESSIONS
    if not (
        colours and compressed_plainly and page.axes in ("YXS", "SYX") and page.samplesperpixel - colours in (0, 1)
    ):
        raise ValueError("it is a kind of TIFF other than grey, palette, RGB and CMYK, or is damaged")
    _check_size(page.imagewidth, page.imagelength)
    _check_size(page.tilewidth, page.tilelength * page.tiledepth)

    def decode() -> Image.Image:
        samples = np.moveaxis(page.asarray(maxworkers=1), page.axes.index("S"), -1)
        colour = _eight_bits(samples[..., :colours], white_level if colours == 3 else None)
        image = Image.frombytes("RGB" if colours == 3 else "CMYK", colour.shape[1::-1], colour.tobytes()).convert("RGB")
        if samples.shape[2] > colours:
            image.putalpha(Image.fromarray(_eight_bits(samples[..., colours])))
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        return upright_rgb(image)

    return Undecoded(max(page.size, math.prod(page.chunks)) * 2, decode)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels")
