"""From what a user holds to the pixels that the encoder takes. Training and serving share it."""

import io
from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import Field

from .arrays import Array
from .errors import AcclimateError
from .options import Options

ImageSource = str | PathLike[str] | bytes | Image.Image | Array
Images = ImageSource | Iterable[ImageSource]
Side = Annotated[int, Field(ge=8, le=2048)]
Resize = Literal["stretch", "crop"]
Fraction = Annotated[float, Field(gt=0, le=1)]
Interpolation = Literal["bilinear", "bicubic"]

# Pillow knows many more, some through outside programs. None of those may see a client's bytes.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
MAX_PIXELS = 80_000_000

register_heif_opener()


class Preprocessing(Options):
    """`mean` and `std` are applied inside the encoder."""

    height: Side
    width: Side
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    resize: Resize = "stretch"
    """`stretch` takes the whole image. `crop` keeps its shape, and takes `crop_fraction` of its middle."""
    crop_fraction: Fraction = 0.875
    interpolation: Interpolation = "bilinear"
    jpeg_oversampling: int = 2
    """A large JPEG is decoded at a reduced size, no smaller than this many times the input's. 0: never."""

    def pixels(self, source: ImageSource, name: str = "") -> Array:
        """uint8 [height, width, 3]."""
        return np.asarray(self.resized(self.open(source, name)))

    def resized(self, image: Image.Image) -> Image.Image:
        box = self._middle(*image.size) if self.resize == "crop" else None
        return image.resize((self.width, self.height), Image.Resampling[self.interpolation.upper()], box)

    def _middle(self, width: int, height: int) -> tuple[float, float, float, float]:
        """What torchvision's Resize and CenterCrop would keep, rounded as they round."""
        least_width, least_height = (int(side / self.crop_fraction + 1e-6) for side in (self.width, self.height))
        across = max(least_width, least_height * width // height)
        down = max(least_height, least_width * height // width)
        left, top = round((across - self.width) / 2), round((down - self.height) / 2)
        right, bottom = left + self.width, top + self.height
        return left * width / across, top * height / down, right * width / across, bottom * height / down

    def open(self, source: ImageSource, name: str = "") -> Image.Image:
        """The upright RGB picture. `name` is what an error calls it, if not its path."""
        try:
            return upright_rgb(self._read(source))
        except UnidentifiedImageError:
            cause = f"it is not one of {', '.join(FORMATS)}"
        except Exception as error:  # decoders raise nearly anything on damaged input
            cause = getattr(error, "strerror", None) or str(error)
        raise AcclimateError(f"Cannot read {name or source!s}: {cause}. Replace or remove it.", "bad_image")

    def _read(self, source: ImageSource) -> Image.Image:
        if isinstance(source, Image.Image):
            return source
        if isinstance(source, np.ndarray):
            return from_array(source)
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        if side := self.jpeg_oversampling * max(self.height, self.width):
            image.draft("RGB", (side, side))
        return image


def from_array(array: Array) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
        raise AcclimateError(
            f"an array must be uint8, height × width or height × width × 3, not {array.dtype} {array.shape}",
            "bad_image",
        )
    return Image.fromarray(array)


def with_refs(images: Images, refs: Sequence[str | None] | None) -> list[tuple[ImageSource, str | None]]:
    """Pairs each image with its ref: by default its path, if it has one. One image is a list of one."""
    if isinstance(images, np.ndarray):
        single = images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
        sources: list[ImageSource] = [images] if single else list(images)
    else:
        sources = [images] if isinstance(images, str | PathLike | bytes | Image.Image) else list(images)
    if refs is None:
        refs = [fspath(source) if isinstance(source, str | PathLike) else None for source in sources]
    if len(refs) != len(sources):
        raise AcclimateError(f"There are {len(sources)} images and {len(refs)} refs. Give each image one ref.")
    return list(zip(sources, refs, strict=True))


def image_name(index: int, ref: str | None) -> str:
    """What an error calls one image of several."""
    return f"image {index} ({ref})" if ref else f"image {index}"


def upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    # Pillow's own conversion clips deep images instead of scaling them.
    if image.mode.startswith("I") or image.mode == "F":
        white = 1 if image.mode == "F" else 65535
        grey = np.nan_to_num(np.asarray(image) / white).clip(0, 1)
        image = Image.fromarray(np.rint(255 * grey).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
