"""An image as a client sent it."""

import base64
from dataclasses import dataclass

from ..models.arrays import Array
from ..models.errors import AcclimateError
from ..models.images import Preprocessing, image_name


@dataclass(frozen=True)
class Upload:
    data: bytes | str  # text is base64, or a data URL
    ref: str | None = None

    def pixels(self, preprocessing: Preprocessing, index: int) -> Array:
        name = image_name(index, self.ref)
        data = self.data if isinstance(self.data, bytes) else _decoded(self.data, name)
        if data.startswith(b"{"):
            raise AcclimateError(f"Cannot read {name}: it is JSON. Send it as application/json.", "bad_image")
        return preprocessing.pixels(data, name)


@dataclass(frozen=True)
class Encoded:
    """A request's images, ready for a stream."""

    refs: list[str | None]
    pixels: list[Array]
    features: Array


def _decoded(text: str, name: str) -> bytes:
    if text.startswith("data:"):
        text = text.partition(",")[2]
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise AcclimateError(
            f"Cannot read {name}: its data is not base64. Send the file's bytes, not a path or a URL.",
            "bad_image",
        ) from None
