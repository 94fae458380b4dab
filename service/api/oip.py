"""The `/v2` routes: the Open Inference Protocol over HTTP."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from ...models.errors import AcclimateError
from ...models.schemas.identity import SEQUENCE, UNNAMED, OwnerScope, checked_name
from ...models.version import VERSION
from ..contract import Service
from ..engine.uploads import PredictRequest
from ..operations.predict import Predict, PredictInSequence
from .bodies import whole
from .guard import caller_of, lease_for
from .oip_wire import JSON_LENGTH, MODEL, OUTPUTS, Inference, read_request, write_reply
from .predict import described, retry_key_of

_EXTENSIONS = ["binary_tensor_data", "model_configuration", "sequence"]
_CONFIG_TYPES = {"BYTES": "TYPE_STRING", "FP32": "TYPE_FP32", "BOOL": "TYPE_BOOL"}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}


def oip_routes(service: Service, check_ready: Callable[[], Awaitable[object]]) -> APIRouter:
    router, model = APIRouter(prefix="/v2"), APIRouter()
    classes = service.manifest.classes
    inputs = [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    outputs = [
        {"name": name, "datatype": datatype, "shape": [-1, len(classes)] if name == "probabilities" else [-1]}
        for name, datatype in OUTPUTS.items()
    ]

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": MODEL, "version": VERSION, "extensions": _EXTENSIONS}

    @router.get("/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def ready() -> dict[str, bool]:
        await check_ready()
        return {"ready": True}

    @model.get("/ready")
    async def model_ready() -> dict[str, Any]:
        return {"name": MODEL} | await ready()

    @model.get("")
    async def model_metadata() -> dict[str, Any]:
        facts = {"name": MODEL, "versions": ["1"], "platform": MODEL, "inputs": inputs, "outputs": outputs}
        # The protocol's properties are all text.
        properties = {"classes": json.dumps(classes), "fingerprint": service.manifest.fingerprint}
        return facts | {"parameters": {"classes": classes}, "properties": properties}

    @model.get("/config")
    async def model_config() -> dict[str, Any]:
        """In Triton's form. The shapes include the images' own axis, so there is no batch size to add."""
        facts = {"name": MODEL, "platform": MODEL, "backend": MODEL, "max_batch_size": 0}
        return facts | {"input": _as_configured(inputs), "output": _as_configured(outputs)}

    @model.post("/infer", openapi_extra=_BODY | described())
    async def infer(request: Request) -> Response:
        with lease_for(request, service) as lease:
            inference, uploads = read_request(await whole(request, lease), request.headers.get(JSON_LENGTH), lease)
            wanted = PredictRequest(uploads, retry_key=retry_key_of(request)).charged(lease, service.manifest)
            answers = await service.run(_operation(caller_of(request).scope(None), inference, wanted))
            head, binary = await asyncio.to_thread(write_reply, inference, answers, classes)
        if not binary:
            return Response(head, media_type="application/json")
        return Response(head + binary, headers={JSON_LENGTH: str(len(head))}, media_type="application/octet-stream")

    router.include_router(model, prefix=f"/models/{MODEL}")
    router.include_router(model, prefix=f"/models/{MODEL}/versions/1", include_in_schema=False)

    @router.api_route("/models/{other:path}", methods=["GET", "POST"], include_in_schema=False)
    async def other_model() -> None:
        raise AcclimateError(
            f"There is only the model {MODEL!r}, version 1, with /ready, /config and /infer.", "not_found"
        )

    return router


def _operation(scope: OwnerScope, inference: Inference, request: PredictRequest) -> Predict:
    given = inference.parameters
    if not given.sequence_id:
        return Predict(scope.key(UNNAMED if given.stream is None else checked_name(given.stream)), request)
    if given.stream is not None:
        raise AcclimateError("Give either the parameter stream or a sequence_id.", "bad_request")
    key = scope.key(SEQUENCE + checked_name(str(given.sequence_id), "a sequence"))
    return PredictInSequence(key, request, given.sequence_start, given.sequence_end)


def _as_configured(tensors: list[Any]) -> list[dict[str, Any]]:
    return [{"name": t["name"], "data_type": _CONFIG_TYPES[t["datatype"]], "dims": t["shape"]} for t in tensors]
