"""Clients that hang, against uvicorn with our protocols and short timers."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import pytest
import uvicorn
from fastapi import FastAPI, WebSocket
from websockets.sync.client import connect

from acclimate.service import connections
from tests.helpers import eventually

UPGRADE = b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + b"A" * 22


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.4)
    app = FastAPI()

    @app.get("/slow")
    def slow():
        time.sleep(0.8)

    @app.websocket("/ws")
    async def echo_after_a_pause(client: WebSocket):
        await client.accept()
        async for frame in client.iter_text():
            await asyncio.sleep(float(frame))
            await client.send_text(frame)

    timers = {"ws_ping_interval": 0.1, "ws_ping_timeout": 0.4}
    server = uvicorn.Server(
        uvicorn.Config(app, http=connections.Http, ws=connections.WebSocket, log_config=None, **timers)
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        eventually(lambda: server.started)
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (b"", b""),
        (b"GET /slow HTTP/1.1\r\nHost: a", b""),
        (b"GET /slow HTTP/1.1\r\nHost: a\r\n\r\nGET /slow HT", b"HTTP/1.1 200"),
        (b"GET /ws HTTP/1.1\r\nHost: a\r\n" + UPGRADE + b"==\r\n\r\n", b"HTTP/1.1 101"),
    ],
    ids=["silent", "half a header", "half a second header", "no pong"],
)
def test_a_connection_that_hangs_is_closed(port, sent, reply):
    with socket.create_connection(("127.0.0.1", port), timeout=4) as hung:  # before uvicorn's own 5 seconds
        hung.sendall(sent)
        received = b""
        with suppress(ConnectionResetError):
            while part := hung.recv(4096):
                received += part
    assert received[:12] == reply


def test_a_socket_that_is_idle_or_paused_stays_open(port):
    with connect(f"ws://127.0.0.1:{port}/ws") as client:
        time.sleep(0.7)
        for frame in ("1.2", "0", "0"):
            client.send(frame)
        assert [client.recv(30) for _ in range(3)] == ["1.2", "0", "0"]
