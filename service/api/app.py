"""The web application around an engine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from ...models.errors import AcclimateError
from ..access import Keys
from ..engine import Engine
from .errors import ErrorReply, add_error_handlers
from .guard import Guard, caller_of
from .observed import Observed
from .oip import oip_routes
from .page import page_routes
from .predict import add_predict_routes
from .rest import rest_routes
from .sockets import Sockets


def create_app(engine: Engine, sockets: Sockets, keys: Keys | None, local_only: bool) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with engine:
            yield

    async def ready() -> dict[str, str]:
        """The server listens only once the model is warm. A failing store does not stop predictions."""
        if dead := engine.dead_workers():
            raise AcclimateError(f"These workers have died: {', '.join(dead)}. Restart the server.", "unavailable")
        if sockets.draining.is_set():
            raise AcclimateError("The server is stopping.", "unavailable")
        return {"status": "ok"}

    app = FastAPI(title="Acclimate", version=version("acclimate"), lifespan=lifespan, redoc_url=None)
    add_predict_routes(app, engine)
    app.include_router(rest_routes(engine))
    app.include_router(oip_routes(engine, ready))
    app.include_router(page_routes())
    app.add_api_websocket_route("/v1/streams/{name}/ws", sockets.serve)
    app.get("/readyz", responses={503: {"model": ErrorReply}})(ready)
    app.add_middleware(Guard, keys=keys, local_only=local_only)
    app.add_middleware(Observed, metrics=engine.metrics)
    add_error_handlers(app)

    @app.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def metrics(request: Request) -> Response:
        caller_of(request).must_be_operator("read the metrics, which name every stream")
        return Response(await engine.exposition(), media_type=CONTENT_TYPE_LATEST)

    return app
