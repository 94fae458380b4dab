"""Reads request bodies, within limits."""

from collections.abc import AsyncGenerator
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ...models.errors import AcclimateError
from ...models.options import Options, in_words
from ...models.reports import MAX_TEXT, Text
from ..uploads import Upload

M = TypeVar("M", bound=BaseModel)

MAX_BODY = 128 * 2**20
MAX_IMAGES = 256


class _Image(Options):
    data: str
    """The file's bytes in base64, or a data URL."""
    ref: Text | None = None
    """The client's own name for the image."""


class _Images(Options):
    images: list[_Image]


class _FilesInMemory(MultiPartParser):
    spool_max_size = MAX_BODY


def documented(model: type[BaseModel], **other_types: Any) -> dict[str, Any]:
    """The OpenAPI description of a body that is read here and not by FastAPI."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})
    for field in schema["properties"].values():
        if reference := field.get("items", {}).get("$ref"):
            field["items"] = definitions[reference.rpartition("/")[2]]
    content = {"application/json": schema} | other_types
    return {"requestBody": {"required": True, "content": {kind: {"schema": s} for kind, s in content.items()}}}


_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}}}
IMAGES_BODY = documented(_Images, **{"multipart/form-data": _FILES, "application/octet-stream": _FILE})


async def read_json(request: Request, model: type[M]) -> M:
    """Whatever the content type says, since `curl -d` calls everything a form."""
    try:
        return model.model_validate_json(await _whole(request) or b"{}")
    except ValidationError as error:
        raise AcclimateError(in_words(error.errors())) from None


async def read_images(request: Request, ref: str | None) -> list[Upload]:
    """JSON, multipart files, or one image as the body, which `ref` then names."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if ref is not None and kind in ("application/json", "multipart/form-data"):
        raise AcclimateError("?ref= names an image that is the whole body. In JSON or multipart, each has its own.")
    if kind == "application/json":
        uploads = [Upload(image.data, image.ref) for image in (await read_json(request, _Images)).images]
    elif kind == "multipart/form-data":
        uploads = await _files(request)
    else:
        uploads = [Upload(body, ref)] if (body := await _whole(request)) else []
    if not uploads:
        raise AcclimateError("The request holds no image. Send one as the body, as multipart files, or in JSON.")
    if len(uploads) > MAX_IMAGES:
        raise AcclimateError(f"A request holds at most {MAX_IMAGES} images. Split this one.", "too_large")
    return uploads


async def _files(request: Request) -> list[Upload]:
    try:
        form = await _FilesInMemory(request.headers, _chunks(request)).parse()
    except (MultiPartException, ValueError) as error:
        cause = str(getattr(error, "message", error)).rstrip(".")
        raise AcclimateError(f"The multipart body cannot be read: {cause}.", "bad_request") from None
    uploads = []
    for field, part in form.multi_items():
        if not isinstance(part, UploadFile):
            raise AcclimateError(f"The part {field!r} is not a file. With curl, write -F {field}=@FILE.")
        if len(part.filename or "") > MAX_TEXT:
            raise AcclimateError(f"A file's name is its ref, which has at most {MAX_TEXT} characters.")
        with part.file:
            uploads.append(Upload(part.file.read(), part.filename or None))
    return uploads


async def _whole(request: Request) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request)])


async def _chunks(request: Request) -> AsyncGenerator[bytes, None]:
    too_large = AcclimateError(f"A body holds at most {MAX_BODY // 2**20} MiB. Split this one.", "too_large")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > MAX_BODY:
            raise too_large
        yield chunk
