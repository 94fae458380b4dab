import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import acclimate
from acclimate import AcclimateError
from tests.helpers import assert_same_answers


@contextmanager
def flaky(http, cut_after):
    """A way to the test's server, whose connections break once they have carried some bytes of replies."""

    def relay(source, sink, left):
        with suppress(OSError):
            while (data := source.recv(65536)) and (left := left - len(data)) > 0:
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with suppress(OSError):
            while near := listener.accept()[0]:
                connections.append(far := socket.create_connection((http.base_url.host, http.base_url.port)))
                for way in ((near, far, 10**9), (far, near, cut_after)):
                    threading.Thread(target=relay, args=way, daemon=True).start()

    connections = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", connections


@pytest.mark.parametrize("way", ["predict", "pipeline"])
def test_lost_replies_lose_no_answer_and_teach_nothing_twice(http, model, shifted, name, way):
    with flaky(http, cut_after=25_000) as (url, connections), acclimate.Client(url) as client:
        answers = list(getattr(client.stream(name), way)(shifted[:200]))
        assert client.stream(name).describe().images == 200
    assert len(connections) > 2
    assert [answer.ref for answer in answers] == [str(file) for file in shifted[:200]]
    assert_same_answers(answers, model.stream().predict(shifted[:200]))


def test_a_pipeline_takes_images_as_they_come_and_names_a_bad_one(client, shifted, name):
    source = iter(shifted)
    next(client.stream(name).pipeline(source))
    assert len(list(source)) >= len(shifted) - 16
    with pytest.raises(AcclimateError, match=r"image 1 \(second\)"):
        list(client.stream(name).pipeline([shifted[0], b"broken"], refs=["first", "second"]))


def test_any_ref_survives_the_trip(client, shifted):
    refs = ['C:\\día "1"\n.jpg', None, "", "🦊" * 1024]
    assert [answer.ref for answer in client.predict(shifted[:4], refs=refs)] == refs


def test_a_retry_waits_as_told_and_repeats_its_key_and_the_file_s_own_bytes(shifted):
    seen = []

    class Busy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            seen.append((time.monotonic(), self.headers["idempotency-key"], shifted[0].read_bytes() in body))
            self.send_response(503)
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(b'{"error": {"code": "overloaded", "message": "Busy."}}')

    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(AcclimateError, match="Busy"):
            acclimate.Client(f"127.0.0.1:{server.server_port}", retries=1).predict(shifted[0])
        server.shutdown()
    (first, key, whole), (second, same_key, _) = seen
    assert second - first >= 1 and key == same_key and whole


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(AcclimateError, match="timed out"):
        acclimate.Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.1, retries=0).model()
