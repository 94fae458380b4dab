"""The WebSocket route. Frames are pipelined, and answered in order in the shapes of the REST replies."""

import asyncio
from contextlib import suppress
from typing import Self

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, model_validator
from starlette.websockets import WebSocketState

from ...models.errors import AcclimateError
from ...models.schemas.identity import OwnerScope, checked_name
from ...models.schemas.options import Options
from ...models.schemas.reports import MAX_LABELS, Label, Text
from ..contract import Service
from ..engine.budget import BODY_BYTE, JSON_VALUE, Lease
from ..engine.uploads import PredictRequest, Upload
from .bodies import json_values, parsed
from .errors import ErrorReply, failure
from .guard import caller_of
from .shapes import Image, LabelsReply, PredictReply, RetryKey, SocketQuery

PIPELINE = 32  # frames that may wait for their answers, before the socket is paused
PIPELINE_BYTES = 16 * 2**20
DRAIN_SECONDS = 20  # for requests, at a stop. Sockets get a quarter of it.
_RESTARTING = 1012


class Frame(Options):
    """A text frame: one image, or the body of a REST request."""

    data: str | None = None
    ref: Text | None = None
    images: list[Image] | None = Field(default=None, fail_fast=True)
    idempotency_key: RetryKey | None = None
    labels: list[Label] | None = Field(default=None, max_length=MAX_LABELS)

    @model_validator(mode="after")
    def _holds_one_thing(self) -> Self:
        if [self.data, self.images, self.labels].count(None) != 2:
            raise ValueError("A text frame holds one of: data (an image in base64), images, labels")
        return self


def _cost(content: bytes, is_text: bool, lease: Lease) -> int:
    images, values = (content.count(b'"data"'), json_values(content)) if is_text else (1, 0)
    return BODY_BYTE * len(content) + JSON_VALUE * values + lease.image * images


class Sockets:
    def __init__(self, service: Service, limit: int) -> None:
        self._service, self._limit = service, limit
        self._readers: set[asyncio.Task[None]] = set()
        self._open = 0
        service.metrics.watch("open_sockets", "Open WebSockets.", lambda: self._open)
        self.draining = asyncio.Event()

    async def drain(self) -> None:
        """Reads no more frames, and answers those that it has."""
        self.draining.set()
        for reader in self._readers:
            reader.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS / 4):
                while self._open:
                    await asyncio.sleep(0.02)

    async def serve(self, socket: WebSocket, name: str) -> None:
        query = SocketQuery.parse(dict(socket.query_params))
        conversation = _Conversation(self._service, caller_of(socket).scope(query.owner), checked_name(name), query)
        if self.draining.is_set():
            raise AcclimateError("The server is stopping. Try again.", "unavailable")
        if self._open >= self._limit:
            raise AcclimateError(f"This server allows {self._limit} sockets (--max-sockets). Try again.", "overloaded")
        self._open += 1
        try:
            await socket.accept()
            reader = asyncio.create_task(conversation.read(socket))
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)
            await conversation.write(socket)
        finally:
            self._open -= 1


class _Conversation:
    def __init__(self, service: Service, scope: OwnerScope, name: str, query: SocketQuery) -> None:
        self._service, self._scope, self._name, self._query = service, scope, name, query
        self._pending: asyncio.Queue[tuple[asyncio.Task[BaseModel], int] | None] = asyncio.Queue()
        self._bytes = 0
        self._answered = asyncio.Event()
        self._has_gap = False  # a restarting shard refused images, which must not be overtaken

    async def read(self, socket: WebSocket) -> None:
        try:
            while (frame := await socket.receive())["type"] == "websocket.receive":
                is_text = frame.get("bytes") is None
                content = frame["text"].encode() if is_text else frame["bytes"]
                # A frame waits for room. Shed, and then sent again, it would be learnt from out of order.
                await (lease := self._service.lease()).reserve(_cost(content, is_text, lease))
                # Tasks start in the order made, and each joins the stream's line at once.
                self._pending.put_nowait((asyncio.create_task(self._answer(content, is_text, lease)), len(content)))
                self._bytes += len(content)
                del frame, content  # an idle socket holds nothing
                while self._pending.qsize() >= PIPELINE or self._bytes > PIPELINE_BYTES:
                    self._answered.clear()
                    await self._answered.wait()
        finally:
            self._pending.put_nowait(None)

    async def write(self, socket: WebSocket) -> None:
        while pending := await self._pending.get():
            if isinstance(reply := await pending[0], ErrorReply):
                self._service.metrics.errors.labels(reply.error.code).inc()
            with suppress(WebSocketDisconnect, RuntimeError):  # what a client has sent is applied even if it has left
                await socket.send_text(reply.model_dump_json())
            self._bytes -= pending[1]
            self._answered.set()
        if socket.client_state == WebSocketState.CONNECTED:
            with suppress(WebSocketDisconnect, RuntimeError):
                await socket.close(_RESTARTING)

    async def _answer(self, content: bytes, is_text: bool, lease: Lease) -> BaseModel:
        try:
            with lease:
                lease.take(BODY_BYTE * len(content))
                if not is_text:
                    return await self._predict([Upload(content)], lease, None)
                return await self._follow(parsed(content, Frame, lease), lease)
        except AcclimateError as error:
            return ErrorReply.of(error)
        except Exception:
            return ErrorReply.of(failure())

    async def _follow(self, frame: Frame, lease: Lease) -> BaseModel:
        if frame.labels is not None:
            labels = [label.model_copy(update={"stream": label.stream or self._name}) for label in frame.labels]
            return LabelsReply.of(await self._service.label(self._scope, labels))
        images = [frame] if frame.images is None else frame.images
        uploads = [Upload(image.data or "", image.ref) for image in images]
        return await self._predict(uploads, lease, frame.idempotency_key)

    async def _predict(self, uploads: list[Upload], lease: Lease, retry_key: str | None) -> PredictReply:
        if self._has_gap:
            raise AcclimateError("An earlier frame was refused. Connect again, and go on from it.", "unavailable")
        ask = PredictRequest(uploads, self._query, lease, retry_key)
        try:
            answers = await self._service.predict(self._scope.key(self._name), ask)
        except AcclimateError as error:
            self._has_gap |= error.code == "unavailable"
            raise
        return PredictReply(model=self._service.manifest.fingerprint, predictions=answers)
