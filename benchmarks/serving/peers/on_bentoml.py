import os
import sys
from pathlib import Path

import bentoml
from classifier import SETUP, Classifier, decoded


@bentoml.service(workers=SETUP.workers, traffic={"timeout": 120}, logging={"access": {"enabled": False}})
class Classify:
    def __init__(self):
        self._classifier = Classifier()

    @bentoml.api(batchable=True, max_batch_size=SETUP.batch, max_latency_ms=120_000)
    def predict(self, images: list[Path]) -> list[dict]:
        return self._classifier([decoded(image) for image in images])


if __name__ == "__main__":
    address = ["--host", "127.0.0.1", "--port", str(SETUP.port), "--working-dir", str(Path(__file__).parent)]
    os.execv(sys.executable, [sys.executable, "-m", "bentoml", "serve", "on_bentoml:Classify", *address])
