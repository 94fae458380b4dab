"""Traffic that shifts, for a server of the demo's bundle: `python -m acclimate.cli.traffic URL`."""

import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import count

import numpy as np

from ..client import Client
from ..training.data.mnist import rotated
from .digits import TARGET, upright_digits

BATCH, PAUSE_SECONDS = 8, 0.2
LABEL_DELAY = 10  # batches; one image of each is labelled
# Each site's angle in its nth batch.
SITES: dict[str, Callable[[int], float]] = {
    "steady": lambda n: 15,
    "new-site": lambda n: TARGET + 5,
    "drifting": lambda n: 40 - 25 * math.cos(n / 60),
    "knocked": lambda n: 15 if n % 400 < 150 else -30,
}


def send_traffic(client: Client) -> None:
    """Until interrupted. It uses only digits that training never saw."""
    pixels, labels, angles = upright_digits()
    unseen, random = np.flatnonzero(angles == TARGET), np.random.default_rng(0)
    owed = deque[dict[str, str]]()
    for n in count():
        for site, angle in SITES.items():
            rows = random.choice(unseen, BATCH)
            answers = client.stream(site).predict([rotated(pixels[row], angle(n)) for row in rows])
            owed.append({"id": answers[0].id, "true_label": str(labels[rows[0]])})
        if n >= LABEL_DELAY:
            client.label((owed.popleft() for _ in SITES), sample="random")
        time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    server = Client(sys.argv[1], api_key=os.environ.get("ACCLIMATE_API_KEY"))
    if server.model()["classes"] == list("0123456789"):
        send_traffic(server)
    print("This traffic is digits, and the server's model is not for digits. Nothing was sent.", file=sys.stderr)
