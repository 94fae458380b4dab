"""From a file's bytes to an upright RGB picture."""

import io
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, UnidentifiedImageError

from ..arrays import Array
from .pictures import is_deep, turn_of, upright_rgb

# Pillow knows many more, some through outside programs. None of those may see a client's bytes.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
MAX_PIXELS = 80_000_000
_VALUES_AT_ONCE = 2**18
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_COMPRESSIONS = ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS")
_TIFF_COLOURS = {"RGB": 3, "SEPARATED": 4}

register_heif_opener()


class Undecoded(NamedTuple):
    memory: int  # bytes, at most, while it is decoded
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
    # A progressive JPEG's coefficients are all held, 2 bytes each, however small it is decoded.
    coefficients = 2 * len(image.getbands()) * image.width * image.height * bool(image.info.get("progressive"))
    if least_side:
        image.draft("RGB", (least_side, least_side))
    decode = partial(_still_webp, data, image) if _is_still_webp(image) else partial(as_rgb, image, white_level)
    return Undecoded(coefficients + memory_for(image), decode)


def memory_for(image: Image.Image) -> int:
    """The most bytes that decoding it takes, as measured. Pillow's own pixel is 4, and each step makes a copy."""
    if image.format in ("AVIF", "HEIF"):
        per_pixel = 20 if image.has_transparency_data else 16
    elif image.format == "WEBP":
        per_pixel = 12 if _is_still_webp(image) else 24
    elif image.mode in ("F", "I"):
        per_pixel = 16
    else:
        plain = image.mode in ("L", "RGB") and not image.has_transparency_data and image.format != "TIFF"
        per_pixel = 8 if plain else 12
    return per_pixel * image.width * image.height


def as_rgb(image: Image.Image, white_level: float | None = None) -> Image.Image:
    image.load()
    return upright_rgb(_grey(image, white_level) if is_deep(image) else image, turn_of(image))


def _is_still_webp(image: Image.Image) -> bool:
    return image.format == "WEBP" and not getattr(image, "is_animated", False)


def _still_webp(data: bytes, header: Image.Image) -> Image.Image:
    """Pillow decodes every WebP as an animation, in twice the memory."""
    import imagecodecs

    return upright_rgb(Image.fromarray(imagecodecs.webp_decode(data)), turn_of(header))


def _grey(image: Image.Image, white_level: float | None) -> Image.Image:
    deep = np.asarray(image)
    grey = _eight_bits(deep, white_level)
    grey[deep == image.info.get("transparency", np.nan)] = 255
    return Image.fromarray(grey)


def _eight_bits(deep: Array, white_level: float | None = None) -> Array:
    """Pillow's own conversion clips deep images instead of scaling them. A band at a time, to spare memory."""

    def bands() -> Iterator[Array]:
        for band in np.array_split(deep, min(len(deep), math.ceil(deep.size / _VALUES_AT_ONCE))):
            yield np.nan_to_num(band.astype(np.float32), copy=False, posinf=0, neginf=0)

    # Floats and 32-bit integers have no agreed white, so take the first usual one that fits, with some overshoot.
    whites = [1, 255, 65535] if deep.dtype.kind == "f" else [65535] if deep.itemsize == 2 else [255, 65535]
    if not white_level:
        brightest = max(band.max() for band in bands())
        white_level = next((white for white in whites if brightest <= 1.5 * white), whites[-1])
    return np.concatenate([np.rint((band * (255 / white_level)).clip(0, 255)).astype(np.uint8) for band in bands()])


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
        return as_rgb(image)

    return Undecoded(max(page.size, math.prod(page.chunks)) * 16, decode)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels")
