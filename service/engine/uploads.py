"""A request's images: as a client sent them, and ready for a stream."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from ...models.arrays import Array
from ...models.errors import AcclimateError
from ...models.images.inputs import image_name
from ...models.images.preprocessing import Decode
from ...models.schemas.prediction import Detail
from .budget import Lease

MAX_IMAGES = 256


@dataclass(frozen=True)
class Upload:
    data: bytes | str | Array  # text is base64, or a data URL
    ref: str | None = None

    @property
    def size(self) -> int:
        return len(self.data) if isinstance(self.data, bytes | str) else self.data.nbytes

    def pixels(self, decode: Decode, index: int, lease: Lease) -> Array:
        name = image_name(index, self.ref)
        data = _decoded(self.data, name) if isinstance(self.data, str) else self.data
        if isinstance(data, bytes) and data.startswith(b"{"):
            raise AcclimateError(f"Cannot read {name}: it is JSON. Send it as application/json.", "bad_image")
        return decode(data, name, lease.decoding)


@dataclass(frozen=True)
class PredictRequest:
    """A request for predictions, by whichever protocol it came."""

    uploads: Sequence[Upload]
    detail: Detail
    lease: Lease
    retry_key: str | None = None

    def __post_init__(self) -> None:
        check_count(len(self.uploads))


@dataclass(frozen=True)
class Encoded:
    ask: PredictRequest
    pixels: list[Array]
    features: Array

    @property
    def refs(self) -> list[str | None]:
        return [upload.ref for upload in self.ask.uploads]

    def digest(self) -> bytes:
        """Of all that the answer depends on, so not of a multipart body's random boundary."""
        total = hashlib.sha256(json.dumps([self.refs, self.ask.detail.model_dump(mode="json")]).encode())
        for image in self.pixels:
            total.update(image.tobytes())
        return total.digest()[:16]


def check_count(images: int) -> None:
    if not images:
        raise AcclimateError("The request holds no image. Send one as the body, as multipart files, or in JSON.")
    if images > MAX_IMAGES:
        raise AcclimateError(f"A request holds at most {MAX_IMAGES} images. Split this one.", "too_large")


def _decoded(text: str, name: str) -> bytes:
    if text.startswith("data:"):
        text = text.partition(",")[2]
    try:
        return base64.b64decode(text.encode("ascii").translate(None, b" \t\r\n"), validate=True)
    except ValueError:
        raise AcclimateError(
            f"Cannot read {name}: its data is not base64. Send the file's bytes, not a path or a URL.",
            "bad_image",
        ) from None
