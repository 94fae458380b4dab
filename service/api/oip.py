"""The `/v2` routes: the Open Inference Protocol over HTTP."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response

from ...models.errors import AcclimateError
from ...models.schemas.identity import SEQUENCE, UNNAMED, checked_name
from ...models.schemas.prediction import Detail, Prediction
from ..contract import Service
from ..engine.uploads import PredictRequest
from .bodies import whole
from .guard import caller_of
from .oip_wire import JSON_LENGTH, MODEL, OUTPUTS, Inference, read_request, write_reply
from .predict import described, retry_key_of

_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}


def oip_routes(service: Service, check_ready: Callable[[], Awaitable[object]]) -> APIRouter:
    router, model = APIRouter(prefix="/v2"), APIRouter()
    classes = service.manifest.classes

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": MODEL, "version": version("acclimate"), "extensions": ["binary_tensor_data", "sequence"]}

    @router.get("/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    @model.get("/ready")
    async def ready() -> dict[str, bool]:
        await check_ready()
        return {"ready": True}

    @model.get("")
    async def model_metadata() -> dict[str, Any]:
        outputs = [
            {"name": name, "datatype": datatype, "shape": [-1, len(classes)] if name == "probabilities" else [-1]}
            for name, datatype in OUTPUTS.items()
        ]
        inputs = [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
        facts = {"name": MODEL, "versions": ["1"], "platform": MODEL, "inputs": inputs, "outputs": outputs}
        return facts | {"parameters": {"classes": classes}}

    @model.post("/infer", openapi_extra=_BODY | described())
    async def infer(request: Request) -> Response:
        with service.lease() as lease:
            inference, uploads = read_request(await whole(request, lease), request.headers.get(JSON_LENGTH), lease)
            answers = await predict(request, inference, PredictRequest(uploads, Detail(), lease, retry_key_of(request)))
            head, binary = await asyncio.to_thread(write_reply, inference, answers, classes)
        if not binary:
            return Response(head, media_type="application/json")
        return Response(head + binary, headers={JSON_LENGTH: str(len(head))}, media_type="application/octet-stream")

    async def predict(request: Request, inference: Inference, ask: PredictRequest) -> list[Prediction]:
        scope, given = caller_of(request).scope(None), inference.parameters
        if not given.sequence_id:
            return await service.predict(
                scope.key(UNNAMED if given.stream is None else checked_name(given.stream)), ask
            )
        if given.stream is not None:
            raise AcclimateError("Give either the parameter stream or a sequence_id.", "bad_request")
        key = scope.key(SEQUENCE + checked_name(str(given.sequence_id), "a sequence"))
        return await service.predict_in_sequence(key, ask, given.sequence_start, given.sequence_end)

    router.include_router(model, prefix=f"/models/{MODEL}")
    router.include_router(model, prefix=f"/models/{MODEL}/versions/1", include_in_schema=False)

    @router.api_route("/models/{other:path}", methods=["GET", "POST"], include_in_schema=False)
    async def other_model() -> None:
        raise AcclimateError(f"There is only the model {MODEL!r}, version 1, with /ready and /infer.", "not_found")

    return router
