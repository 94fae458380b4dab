"""The images, and the clients that send them. Each client sends its next image when the last is answered."""

import asyncio
import io
import json
import secrets
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image
from websockets.asyncio.client import connect

from acclimate.models.images.files import images_under

STREAMS = 32
_BOUNDARY = "a-boundary-that-no-image-holds"


@dataclass(frozen=True)
class Load:
    clients: int
    seconds: int
    kind: str = "small"  # or large, for 12 megapixels; or small images with "retry keys", or over "websocket"


@dataclass(frozen=True)
class Endpoint:
    url: str
    path: str  # %d stands for a stream's number
    multipart: bool = False
    files: int = 1  # copies of the image in a multipart body

    def request(self, image: bytes) -> tuple[str, bytes]:
        """The content type and the body."""
        if not self.multipart:
            return "image/jpeg", image
        head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="images"; filename="a.jpg"\r\n'
        head += "Content-Type: image/jpeg\r\n\r\n"
        parts = (head.encode() + image + b"\r\n") * self.files
        return f"multipart/form-data; boundary={_BOUNDARY}", parts + f"--{_BOUNDARY}--\r\n".encode()


def some_jpegs(folder: Path, number: int) -> list[bytes]:
    jpegs = np.array([path for path in images_under(folder) if path.suffix.lower() in (".jpg", ".jpeg")])
    return [path.read_bytes() for path in np.random.default_rng(0).choice(jpegs, number)]


def twelve_megapixels(jpegs: list[bytes], seed: int) -> bytes:
    """Tiled from small photos at their own size, so that it has a real photo's detail throughout."""
    photo, random = Image.new("RGB", (4000, 3000)), np.random.default_rng(seed)
    for top in range(0, photo.height, 200):
        for left in range(0, photo.width, 200):
            photo.paste(Image.open(io.BytesIO(jpegs[random.integers(len(jpegs))])), (left, top))
    photo.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def steady_rate(answered: list[float]) -> float:
    """The slope of the count of answers. Unlike count over time, it does not depend on how batches fall at the ends."""
    steady = np.array(answered[len(answered) // 10 :])
    return float(np.polyfit(steady - steady[0], np.arange(len(steady)), 1)[0])


def over_http(endpoint: Endpoint, images: list[bytes], load: Load) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as bodies:
        for number, image in enumerate(images, 1):
            kind, body = endpoint.request(image)
            Path(bodies, str(number)).write_bytes(body)
        command = ["wrk", "-t1", f"-c{load.clients}", f"-d{load.seconds}s", "--timeout", "120s"]
        command += ["-s", Path(__file__).with_suffix(".lua"), endpoint.url, "--", bodies, str(len(images))]
        command += [endpoint.path, str(STREAMS), kind, *[secrets.token_hex(8)] * (load.kind == "retry keys")]
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    if failures := found.pop("failures"):
        raise RuntimeError(f"{failures} requests to {endpoint.url} failed")
    return {"sent": len(found["answered"]) + load.clients, "rate": steady_rate(found.pop("answered"))} | found


def over_websockets(endpoint: Endpoint, images: list[bytes], load: Load) -> dict[str, float]:
    """wrk cannot speak it, so these clients are Python's, and take more of the machine."""
    times, turns = [], count()

    async def client(number: int, until: float) -> None:
        path = (endpoint.path % (number % STREAMS)).replace("/predict", "/ws")
        async with connect(endpoint.url.replace("http", "ws", 1) + path, compression=None, proxy=None) as socket:
            while (sent := time.perf_counter()) < until:
                await socket.send(images[next(turns) % len(images)])
                assert "predictions" in json.loads(reply := await socket.recv()), reply
                times.append((sent, time.perf_counter()))

    async def clients() -> None:
        until = time.perf_counter() + load.seconds
        await asyncio.gather(*(client(number, until) for number in range(load.clients)))

    asyncio.run(clients())
    median, p99 = np.percentile(1000 * np.diff(times), [50, 99]).tolist()
    return {"sent": len(times), "rate": steady_rate([end for _, end in times]), "median": median, "p99": p99}
