"""Talks to a running server."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import numpy as np
from PIL import Image

from .models.errors import AcclimateError
from .models.identity import checked_name
from .models.images import Images, ImageSource, from_array, upright_rgb, with_refs
from .models.prediction import Prediction
from .models.reports import MAX_LABELS, LabelStatus, PastPrediction, StreamReport

# Well within the server's limits on a request.
_REQUEST_IMAGES = 32
_REQUEST_BYTES = 32 * 2**20


class Client:
    def __init__(self, url: str, *, timeout: float = 60) -> None:
        self._url = url if "://" in url else f"http://{url}"
        try:
            self._http = httpx.Client(base_url=self._url, timeout=timeout)
        except httpx.InvalidURL as error:
            raise AcclimateError(f"{url!r} is not a URL ({error}). Give one like http://127.0.0.1:8000.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def model(self) -> dict[str, Any]:
        """What `GET /v1/model` says."""
        return self._call("GET", "/v1/model")

    def predict(self, images: Images, *, refs: Sequence[str | None] | None = None, **query: Any) -> list[Prediction]:
        """The frozen model's answers. The query takes `selection`, `gamma`, `mix`, `top_k` and `explain`."""
        return self._predict("/v1/predict", images, refs, query)

    def stream(self, name: str) -> "RemoteStream":
        return RemoteStream(self, name)

    def label(self, labels: Iterable[Mapping[str, str]]) -> list[LabelStatus]:
        """Each label has a `true_label`, and an `id` or else a `stream` and a `ref`."""
        listed = [dict(label) for label in labels]
        parts = (listed[start : start + MAX_LABELS] for start in range(0, len(listed), MAX_LABELS))
        replies = (self._call("POST", "/v1/labels", json={"labels": part}) for part in parts)
        return [result["status"] for reply in replies for result in reply["results"]]

    def predictions(
        self, *, id: str | None = None, stream: str | None = None, ref: str | None = None
    ) -> Iterator[PastPrediction]:
        """Past answers, oldest first."""
        query = {name: value for name, value in {"id": id, "stream": stream, "ref": ref}.items() if value is not None}
        after = 0
        while after is not None:
            page = self._call("GET", "/v1/predictions", params={**query, "after": after, "limit": 1000})
            yield from (PastPrediction(**past) for past in page["predictions"])
            after = page["next"]

    def _predict(
        self, path: str, images: Images, refs: Sequence[str | None] | None, query: dict[str, Any]
    ) -> list[Prediction]:
        query = {name: value for name, value in query.items() if value is not None}
        answers: list[Prediction] = []
        try:
            for part in _in_requests(with_refs(images, refs)):
                reply = self._call("POST", path, params=query, json={"images": part})
                answers += [Prediction(**prediction) for prediction in reply["predictions"]]
        except AcclimateError as error:
            if not answers:
                raise
            done = f"The first {len(answers)} images were answered, so do not send them again. Counting from there"
            raise AcclimateError(f"{done}: {error}", error.code) from None
        return answers

    def _call(self, method: str, path: str, **request: Any) -> Any:
        try:
            response = self._http.request(method, path, **request)
        except httpx.TransportError as error:
            raise AcclimateError(
                f"No answer from {self._url}: {error}. Check the URL, and that `acclimate serve` is running.",
                "unavailable",
            ) from None
        try:
            content = None if response.status_code == httpx.codes.NO_CONTENT else response.json()
            if response.is_success:
                return content
            refusal = AcclimateError(content["error"]["message"], content["error"]["code"])  # type: ignore[index]
        except (ValueError, KeyError, TypeError):
            refusal = AcclimateError(
                f"{self._url} answered {response.status_code}, and not as Acclimate does. Check the URL.",
                "unavailable",
            )
        raise refusal


class RemoteStream:
    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._path = f"/v1/streams/{quote(checked_name(name), safe='')}"

    def predict(self, images: Images, *, refs: Sequence[str | None] | None = None, **query: Any) -> list[Prediction]:
        """Predicts, then learns. The query takes `top_k` and `explain`."""
        return self._client._predict(f"{self._path}/predict", images, refs, query)

    def configure(self, **settings: Any) -> StreamReport:
        settings = {name: "inf" if value == np.inf else value for name, value in settings.items()}
        return StreamReport(**self._client._call("PUT", self._path, json=settings))

    def describe(self) -> StreamReport:
        return StreamReport(**self._client._call("GET", self._path))

    def reset(self) -> None:
        self._client._call("POST", f"{self._path}/reset")

    def delete(self) -> None:
        self._client._call("DELETE", self._path)


def _in_requests(named: list[tuple[ImageSource, str | None]]) -> Iterator[list[dict[str, str | None]]]:
    part: list[dict[str, str | None]] = []
    size = 0
    for image, ref in named:
        data = base64.b64encode(_file_bytes(image)).decode()
        if part and (len(part) == _REQUEST_IMAGES or size + len(data) > _REQUEST_BYTES):
            yield part
            part, size = [], 0
        part.append({"data": data, "ref": ref})
        size += len(data)
    if part:
        yield part


def _file_bytes(image: ImageSource) -> bytes:
    """A file as it is; anything else as a PNG, which loses nothing."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, np.ndarray | Image.Image):
        file = io.BytesIO()
        upright_rgb(image if isinstance(image, Image.Image) else from_array(image)).save(file, "PNG", compress_level=1)
        return file.getvalue()
    try:
        return Path(image).read_bytes()
    except OSError as error:
        raise AcclimateError(f"Cannot read {image}: {error.strerror}. Check the path.", "bad_image") from None
