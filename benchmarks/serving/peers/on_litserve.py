import litserve
from classifier import BATCH_WAIT_MS, SETUP, Classifier, decoded


class Classify(litserve.LitAPI):
    def setup(self, device):
        self._classifier = Classifier()

    def decode_request(self, request):
        return decoded(request["images"].file.read())

    def batch(self, inputs):
        return inputs

    def predict(self, batch):
        return self._classifier(batch)


if __name__ == "__main__":
    api = Classify(max_batch_size=SETUP.batch, batch_timeout=BATCH_WAIT_MS / 1000)
    server = litserve.LitServer(
        api, accelerator="cpu", workers_per_device=SETUP.workers, timeout=False, fast_queue=True
    )
    server.run("127.0.0.1", SETUP.port, num_api_servers=1, log_level="error", generate_client_file=False)
