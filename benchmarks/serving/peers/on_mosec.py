import json
import os

from classifier import BATCH_WAIT_MS, SETUP, Classifier, decoded
from mosec import Server, Worker


class Classify(Worker):
    def __init__(self):
        super().__init__()
        self._classifier = Classifier()

    def deserialize(self, data):
        return decoded(data)

    def forward(self, data):
        return self._classifier(data)

    def serialize(self, data):
        return json.dumps(data).encode()


if __name__ == "__main__":
    os.environ.update(
        MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(SETUP.port), MOSEC_TIMEOUT="120000", MOSEC_LOG_LEVEL="error"
    )
    server = Server()
    server.append_worker(
        Classify, num=SETUP.workers, max_batch_size=SETUP.batch, max_wait_time=BATCH_WAIT_MS, route="/predict"
    )
    server.run()
