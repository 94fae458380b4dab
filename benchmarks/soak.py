"""The server's memory over minutes of traffic with disconnects and bad images. Linux only.

python -m benchmarks.soak BUNDLE FOLDER_OF_IMAGES [--minutes 10]
"""

import argparse
import logging
import random
import socket
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from websockets.sync.client import connect

from acclimate.cli.launch import running_server
from acclimate.models.images.files import images_under

from .tables import print_table

STREAMS = 4


def megabytes(pid: int, field: str = "VmRSS") -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def traffic(url: httpx.URL, files: list[bytes], done: threading.Event) -> Counter[str]:
    def image() -> bytes:
        file = random.choice(files)
        return file[: len(file) // 2] if random.random() < 0.1 else file

    tally = Counter[str]()
    with httpx.Client(base_url=url, timeout=60) as http:
        while not done.is_set():
            path = f"/v1/streams/{random.randrange(STREAMS)}"
            for _ in range(20):
                reply = http.post(f"{path}/predict", content=image())
                tally[f"answered {reply.status_code}"] += 1
            if reply.is_success:
                [answer] = reply.json()["predictions"]
                http.post("/v1/labels", json={"labels": [{"id": answer["id"], "true_label": answer["label"]}]})
            with socket.create_connection((url.host, url.port)) as connection:
                head = f"POST {path}/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(files[0])}\r\n\r\n"
                connection.sendall(head.encode() + random.choice([files[0], files[0][:-9]]))
            with connect(str(url.copy_with(scheme="ws", path=f"{path}/ws")), close_timeout=0) as pipe:
                for _ in range(10):
                    pipe.send(image())
                pipe.recv()
                pipe.socket.shutdown(socket.SHUT_RDWR)
            tally["disconnects"] += 2
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--minutes", type=int, default=10)
    arguments = parser.parse_args()
    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # it reports the sockets that are broken on purpose
    files, done, memory = [path.read_bytes() for path in images_under(arguments.images)], threading.Event(), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_server(arguments.bundle, Path(scratch, "store.db")) as (url, process),
        ThreadPoolExecutor() as pool,
    ):
        senders = [pool.submit(traffic, httpx.URL(url), files, done) for _ in range(3)]
        for _ in range(arguments.minutes):
            time.sleep(60)
            memory.append(f"{megabytes(process.pid):.0f}")
        done.set()
        tally = sum((sender.result() for sender in senders), Counter[str]())
    print_table("Memory", ["Minute", *(str(1 + i) for i in range(len(memory)))], [["Memory, MB", *memory]])
    print(dict(tally))


if __name__ == "__main__":
    main()
