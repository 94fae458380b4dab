import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from acclimate.models.classifier.bundle import Bundle
from acclimate.models.streams.labels import Outcomes
from acclimate.service.engine.engine import Engine
from acclimate.service.settings import ServerSettings
from acclimate.training.data.split import drawn
from acclimate.training.fitting.balance import Balance
from acclimate.training.fitting.probe import fit_heads
from acclimate.training.fitting.start import start
from acclimate.training.settings import TrainingSettings
from acclimate.training.train import assemble

ROOT = Path(__file__).parent.parent
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda values: (
        st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(["id", "ref", "data", "true_label"]), values)
    ),
    max_leaves=6,
)


def shared(name):
    """Real data that is kept beside the checkout, and not in it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the data set {name} is not beside the checkout")
    return path


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def run(*arguments, **options):
    command = [sys.executable, "-P", "-m", "acclimate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def engine_for(bundle, **settings):
    return Engine(ServerSettings(bundle=bundle, store="none", **settings), Bundle.read(bundle))


def new_encoder(backbone="conv4", **settings):
    return start(TrainingSettings(backbone=backbone, **settings)).encoder


def bundle_of(z, data):
    """Heads for made-up features, in a bundle that cannot encode."""
    held_back = drawn(data, np.arange(len(data)), seed=0)
    train, validation = data.take(~held_back), data.take(held_back)
    heads = fit_heads(z[~held_back], train, Balance.of(train, domain_heads=True))
    bundle = assemble(new_encoder(), b"", heads, z[~held_back], train, z[held_back], validation, TrainingSettings())
    bundle.tensors["blanks"] = np.zeros((1, z.shape[1]), np.float16)
    return bundle


def add_labels(stream, answers, labels, features):
    return stream.add_labels(
        Outcomes(answers.positions, labels, answers.adapted_labels, answers.frozen_labels), features
    )


def table(predictions):
    """Probabilities [N, C], with the classes in sorted order."""
    return np.array([[chance for _, chance in sorted(p.probabilities.items())] for p in predictions])


def assert_same_answers(first, second):
    assert [p.label for p in first] == [p.label for p in second]
    assert [p.adapted for p in first] == [p.adapted for p in second]
    np.testing.assert_allclose(table(first), table(second), atol=5e-3)


def metric(http, name, **labels):
    """The sum of a metric's series that have these labels, or None if there are none."""
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = [s for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(sample.value for sample in samples) if samples else None
