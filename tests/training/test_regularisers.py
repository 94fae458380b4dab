from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch

from acclimate import AcclimateError
from acclimate.training.data.listing import list_images
from acclimate.training.data.split import divide
from acclimate.training.fitting.balance import Balance
from acclimate.training.fitting.bilevel import Learner
from acclimate.training.fitting.checkpoints import Checkpoint
from acclimate.training.fitting.loop import fine_tune
from acclimate.training.fitting.regularisers import freeze_early, mixed_styles
from acclimate.training.fitting.start import start
from acclimate.training.settings import TrainingSettings


@pytest.fixture
def tuned(digits, tmp_path):
    """Returns a tiny ResNet's weights at the start, and at each validation."""
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", zero_init_last=False).state_dict(), file := tmp_path / "tiny.pth")
    entries = list_images(digits)[::5]

    def run(regulariser, stop_after=None, resume=False, **changes):
        given = {"backbone": "test_resnet", "weights": file, "image_size": 32, "steps": 10, "batch_size": 8} | changes
        first = start(TrainingSettings(**given, learning_rate=1e-3))
        data, seen = divide(entries, first.encoder.preprocessing, first.settings), {0: first.encoder.tensors()}

        def watch(step, encoder, *_):
            if stop_after and step > stop_after:
                raise KeyboardInterrupt
            seen[step] = encoder.tensors()

        checkpoint = Checkpoint(tmp_path / "run", first.settings, data)
        balance = Balance.of(data.train, True)
        fine_tune(first.encoder, data, balance, first.settings, checkpoint, resume, watch, regulariser)
        return seen

    return run


def test_mixstyle_gives_each_map_the_blended_mean_and_spread():
    maps = torch.tensor([[1.0, 2, 3], [10, 20, 30]]).view(2, 1, 1, 3)  # means 2 and 20, spreads 1 and 10
    mixed = mixed_styles(maps, [1, 0], torch.tensor([0.5, 0.0]))
    np.testing.assert_allclose(mixed.view(2, 3), [[5.5, 11, 16.5], [1, 2, 3]], atol=1e-4)


def test_swad_judges_the_mean_of_the_weights_since_the_first_validation(tuned, monkeypatch):
    step, after, rates = Learner.step, [], []

    def noting(learner, *arguments):
        step(learner, *arguments)
        after.append(learner._network.encoder.tensors()["backbone.layer3.0.conv1.weight"])
        rates.append(learner.optimisers[0].param_groups[0]["lr"])

    monkeypatch.setattr(Learner, "step", noting)
    np.testing.assert_allclose(tuned("swad")[10]["backbone.layer3.0.conv1.weight"], np.mean(after[1:], 0), atol=1e-6)
    assert set(rates[1:]) == {1e-3}


def test_freeze_early_trains_only_what_follows_the_second_stage(tuned):
    seen = tuned("freeze-early")
    assert {name.split(".")[1] for name in seen[0] if (seen[0][name] != seen[10][name]).any()} == {"layer3", "layer4"}


@pytest.mark.release
@pytest.mark.parametrize("regulariser", ["swad", "mixstyle"])
def test_a_regularised_run_resumes_exactly(regulariser, tuned):
    whole, name = tuned(regulariser)[10], "backbone.layer3.0.conv1.weight"
    assert (whole[name] != tuned(None)[10][name]).any()
    with pytest.raises(KeyboardInterrupt):
        tuned(regulariser, stop_after=4)
    resumed = tuned(regulariser, resume=True)
    assert 4 not in resumed and (resumed[10][name] == whole[name]).all()


def test_freeze_early_takes_a_stage_that_ends_in_a_layer_with_no_weights():
    encoder = SimpleNamespace(backbone=timm.create_model("legacy_xception"))
    freeze_early(encoder)
    assert not encoder.backbone.conv1.weight.requires_grad and encoder.backbone.conv4.pointwise.weight.requires_grad


def test_a_regulariser_is_refused_where_it_cannot_work(tuned):
    with pytest.raises(AcclimateError, match="such as a ResNet"):
        tuned("mixstyle", backbone="conv4", weights=None, image_size=8)
