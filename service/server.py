"""Runs the application on a port."""

import socket
import sys

import uvicorn

from ..models.errors import AcclimateError
from .api.app import create_app
from .engine import Engine
from .settings import ServerSettings


def serve(settings: ServerSettings) -> None:
    """Serves until interrupted, then finishes what it has begun and saves every stream."""
    with _bind(settings.host, settings.port) as listener:
        app = create_app(Engine(settings))
        listener.listen(2048)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        print(
            f"Serving {settings.bundle} at http://{host}:{listener.getsockname()[1]}",
            file=sys.stderr,
            flush=True,
        )
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """Comes first, so that a port in use is told at once and before the store is touched."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise AcclimateError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --port or --host."
        ) from error
    return listener
