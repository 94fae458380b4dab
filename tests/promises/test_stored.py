"""What each release stored opens whole. Never make an existing folder again: add a migration."""

import json
from pathlib import Path

import numpy as np
import pytest

from acclimate.models.bundle import Bundle
from acclimate.models.runtime import TorchRuntime
from tests.promises.stored import at_the_new_site, observed, serving_a_copy


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name)
def test_a_release_s_bundle_and_store_open_whole(release, tmp_path):
    expected = json.loads((release / "expected.json").read_text())
    with serving_a_copy(release, tmp_path) as client:
        found = observed(client)
    assert (found["past"], found["reports"]) == (expected["past"], expected["reports"])
    for name, chances in expected["next"].items():
        np.testing.assert_allclose(found["next"][name], chances, atol=0.01)
        assert name == "frozen" or np.abs(np.subtract(chances, expected["next"]["frozen"])).max() > 0.03

    bundle = Bundle.read(release / "bundle")  # its torch weights too, which only a GPU or `retrain-all` loads
    pixels = np.stack([bundle.manifest.preprocessing.pixels(image) for image in at_the_new_site(3, 0)])
    np.testing.assert_allclose(TorchRuntime(bundle.encoder("cpu"))(pixels), bundle.runtime("cpu")(pixels), atol=1e-3)
