"""uvicorn's protocols, taught to close the connections of clients that have hung or gone."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

# All in seconds.
HEADER_SECONDS = 20.0  # from a connection's start, or its last reply, to the end of the next request's header
PING_SECONDS = 20.0  # between pings, and for a pong
UNDELIVERED_SECONDS = 120  # after which the system drops a connection whose peer takes nothing that it is sent


class Http(HttpToolsProtocol):
    """uvicorn's own timer starts only after a first reply, and any byte stops it."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_header()

    def on_headers_complete(self) -> None:
        self._header_timer.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._header_timer.cancel()
            self._await_header()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def _await_header(self) -> None:
        self._header_timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)


class WebSocket(WebSocketsSansIOProtocol):
    """A pong waits behind its client's frames. So a socket is dead only if it is being read, and nothing comes."""

    _heard = False

    def data_received(self, data: bytes) -> None:
        self._heard = True
        super().data_received(data)

    def send_keepalive_ping(self) -> None:
        self._heard = self.read_paused
        super().send_keepalive_ping()

    def keepalive_timeout(self) -> None:
        if self._heard or self.read_paused:
            self.send_keepalive_ping()
        else:
            super().keepalive_timeout()
