"""The `/v1` routes."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from ...models.identity import LOCAL, StreamKey, checked_name
from ...models.options import Options
from ...models.prediction import Detail, FrozenQuery, Prediction
from ...models.reports import MAX_LABELS, Label, LabelStatus, PastPrediction, StreamReport, Text
from ...models.stream_settings import StreamSettings
from ..engine import Engine
from .bodies import IMAGES_BODY, documented, read_images, read_json
from .errors import ErrorReply


class StreamQuery(Detail):
    ref: Text | None = None
    """The client's own name for an image that is sent as the whole body."""


class PredictQuery(StreamQuery, FrozenQuery):
    pass


class Page(Options):
    limit: int = Field(default=100, ge=1, le=1000)


class StreamsQuery(Page):
    after: Text | None = None
    """The last page's `next`."""


class PredictionsQuery(Page):
    after: int = Field(default=0, ge=0, lt=2**63)
    """The last page's `next`."""
    id: Text | None = None
    stream: Text | None = None
    ref: Text | None = None


class Labels(Options):
    labels: list[Label] = Field(max_length=MAX_LABELS)


class PredictReply(BaseModel):
    model: str
    predictions: list[Prediction]


class LabelResult(BaseModel):
    status: LabelStatus


class LabelsReply(BaseModel):
    results: list[LabelResult]


class PredictionsReply(BaseModel):
    predictions: list[PastPrediction]
    next: int | None


class StreamsReply(BaseModel):
    streams: list[StreamReport]
    next: str | None


def rest_routes(engine: Engine) -> APIRouter:
    router = APIRouter(prefix="/v1", responses={"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}})

    def key(name: str) -> StreamKey:
        return StreamKey(LOCAL, checked_name(name))

    async def reply(content: BaseModel) -> Response:
        """A large reply takes too long to write out on the event loop."""
        return Response(await asyncio.to_thread(content.model_dump_json), media_type="application/json")

    @router.post("/predict", response_model=PredictReply, openapi_extra=IMAGES_BODY)
    async def predict(request: Request, query: Annotated[PredictQuery, Query()]) -> Response:
        """Predicts with the frozen model."""
        predictions = await engine.predict(LOCAL, await read_images(request, query.ref), query)
        return await reply(PredictReply(model=engine.model, predictions=predictions))

    @router.post("/streams/{name}/predict", response_model=PredictReply, openapi_extra=IMAGES_BODY)
    async def predict_in_stream(name: str, request: Request, query: Annotated[StreamQuery, Query()]) -> Response:
        """Predicts, then learns. The first call creates the stream with the server's defaults."""
        predictions = await engine.predict_in_stream(key(name), await read_images(request, query.ref), query)
        return await reply(PredictReply(model=engine.model, predictions=predictions))

    @router.put("/streams/{name}", openapi_extra=documented(StreamSettings))
    async def configure_stream(name: str, request: Request) -> StreamReport:
        """Creates a stream, or changes the settings that are given."""
        settings = await read_json(request, StreamSettings)
        return await engine.configure(key(name), settings.model_dump(exclude_unset=True))

    @router.get("/streams", response_model=StreamsReply)
    async def list_streams(query: Annotated[StreamsQuery, Query()]) -> Response:
        found, following = await engine.streams(LOCAL, query.after, query.limit)
        return await reply(StreamsReply(streams=found, next=following))

    @router.get("/streams/{name}")
    async def describe_stream(name: str) -> StreamReport:
        return await engine.describe(key(name))

    @router.post("/streams/{name}/reset")
    async def reset_stream(name: str) -> StreamReport:
        """Forgets what was learnt. Settings, past predictions and their labels stay."""
        return await engine.reset(key(name))

    @router.delete("/streams/{name}", status_code=204)
    async def delete_stream(name: str) -> None:
        """Erases the stream with all its predictions and labels."""
        await engine.erase(key(name))

    @router.post("/labels", openapi_extra=documented(Labels))
    async def label(request: Request) -> LabelsReply:
        """Gives earlier predictions their true classes. They are stored before the reply is sent."""
        statuses = await engine.label(LOCAL, (await read_json(request, Labels)).labels)
        return LabelsReply(results=[LabelResult(status=status) for status in statuses])

    @router.get("/predictions", response_model=PredictionsReply)
    async def find_predictions(query: Annotated[PredictionsQuery, Query()]) -> Response:
        """Past answers, oldest first."""
        found, following = await engine.predictions(LOCAL, **query.model_dump())
        return await reply(PredictionsReply(predictions=found, next=following))

    @router.get("/model")
    async def describe_model() -> dict[str, Any]:
        """The bundle's manifest, and the runtime in use."""
        runtime = engine.runtime
        return engine.bundle.manifest.model_dump(mode="json") | {
            "runtime": {"engine": runtime.engine, "device": runtime.device, "precision": runtime.precision}
        }

    return router
