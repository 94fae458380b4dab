"""A bundle with two precisions, under everything that chooses between them."""

import json
from dataclasses import replace

import numpy as np
import pytest

import acclimate
from acclimate.training.data.features import pixel_batches
from acclimate.training.export.quantise import quantised_graph
from tests.helpers import table
from tests.processes import run


@pytest.fixture(scope="module")
def both(bundle, digits, tmp_path_factory):
    pixels = next(pixel_batches(np.array(sorted(digits.glob("upright/*/?.png"))), bundle.manifest.preprocessing))
    graphs = bundle.graphs | {"int8": quantised_graph(bundle.encoder("cpu"), pixels)}
    out = tmp_path_factory.mktemp("int8") / "bundle"
    replace(bundle, manifest=bundle.manifest.model_copy(), graphs=graphs).write(out)
    return out


def test_the_server_python_and_evaluate_all_choose_int8(both, serve, digits, shifted):
    rough, exact = (table(acclimate.load(both, device="cpu", precision=p).predict(shifted)) for p in ("int8", "fp32"))
    assert np.abs(rough - exact).max() > 1e-3
    np.testing.assert_array_equal(table(acclimate.load(both, device="cpu").predict(shifted)), rough)
    with serve(bundle=both) as client:
        np.testing.assert_allclose(table(client.predict(shifted)), rough, atol=1e-4)
    options = ["--method", "frozen", "--scenario", "as-is", "--device", "cpu", "--json"]
    assert json.loads(run("evaluate", both, digits / "turned", *options).stdout)["precision"] == "int8"


def test_a_stream_keeps_what_it_learnt_through_a_change_of_precision(both, serve, model, shifted):
    expected = table(model.stream().predict(shifted))[300:]
    with serve("--precision", "fp32", bundle=both) as client:
        earlier = client.stream("gate").predict(shifted[:300])
    with serve("--precision", "int8", bundle=both) as client:
        later = client.stream("gate").predict(shifted[300:])
        assert client.stream("gate").describe().images == len(shifted)
        label = {"id": earlier[0].id, "true_label": shifted[0].parent.name}
        assert client.http.post("/v1/labels", json={"labels": [label]}).json() == {"results": [{"status": "applied"}]}
    assert all(answer.adapted for answer in later)
    afresh = table(model.stream().predict(shifted[300:]))
    assert np.abs(table(later) - expected).mean() < np.abs(afresh - expected).mean() / 2
