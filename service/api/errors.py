"""Every failure as `{"error": {"code", "message"}}` with the fitting status."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...models.errors import AcclimateError
from ...models.options import in_words

_STATUSES = {
    "bad_request": 400,
    "not_found": 404,
    "too_large": 413,
    "bad_image": 422,
    "invalid_input": 422,
    "too_many": 429,
    "unavailable": 503,
}


class Fault(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Fault


def _reply(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    # A message may quote the request, and JSON lets a request hold text that UTF-8 cannot.
    message = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": {"code": code, "message": message}}, status, headers)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(AcclimateError)
    async def refused(_: Request, error: AcclimateError) -> JSONResponse:
        return _reply(_STATUSES[error.code], error.code, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        return _reply(422, "invalid_input", in_words(error.errors()))

    @app.exception_handler(HTTPException)
    async def misdirected(request: Request, error: HTTPException) -> JSONResponse:
        code = HTTPStatus(error.status_code).name.lower()
        message = f"{request.method} {request.url.path}: {error.detail}. /docs lists the routes."
        return _reply(error.status_code, code, message, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, error: ClientDisconnect) -> JSONResponse:
        return _reply(400, "bad_request", "The connection closed before the body had arrived.")

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> JSONResponse:
        return _reply(500, "internal_error", "The server failed. Its log has the cause.")
