import sys

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

from acclimate import AcclimateError
from acclimate.models.classifier.bundle import ONNX, Bundle
from acclimate.models.encoders.encoder import Encoder
from acclimate.training.evaluation import losses
from acclimate.training.evaluation.baselines import BASELINES, baseline

ON_FEATURES = ["t3a", "lame", "tent-head", "pseudo-label-head"]


def mean_entropy(p):
    return entropy(p, axis=1).mean()


def pseudo_label(p):
    sure = [-np.log(row.max()) for row in p if row.max() > 0.9]
    return np.mean(sure or 0)


def shot_im(p):
    return mean_entropy(p) - entropy(p.mean(0))


def shot(p):
    return shot_im(p) + 0.1 * pseudo_label(p)


def test_the_losses_by_hand():
    """The answers' entropies are 0.19852, 0.67301 and 0.05600, and that of their mean, (0.52, 0.48), is 0.69235."""
    logits = torch.tensor([[0.95, 0.05], [0.6, 0.4], [0.01, 0.99]]).log() + 3
    assert losses.entropy_loss(logits) == pytest.approx(0.30918, abs=2e-5)
    assert losses.pseudo_label_loss(logits) == pytest.approx((0.05129 + 0.01005) / 2, abs=2e-5)
    assert losses.information_loss(logits) == pytest.approx(0.30918 - 0.69235, abs=2e-5)
    assert losses.shot_loss(logits) == pytest.approx(0.30918 - 0.69235 + 0.00307, abs=2e-5)


@pytest.mark.parametrize("logits", [[[0.1, 0.0], [0.0, 0.2]], [[500.0, -500.0]] * 2], ids=["unsure", "certain"])
def test_a_batch_with_nothing_to_teach_leaves_the_gradient_finite(logits):
    logits = torch.tensor(logits, requires_grad=True)
    assert not torch.autograd.grad(losses.pseudo_label_loss(logits), logits)[0].any()
    assert torch.autograd.grad(losses.shot_loss(logits), logits)[0].isfinite().all()


class Tiny:
    """Batch norm on the mean colour, and a head: few enough weights for finite differences in NumPy."""

    def __init__(self, bundle, monkeypatch):
        random = np.random.default_rng(0)
        self.colours = random.integers(0, 256, (97, 3), np.uint8)  # three batches, and one image
        self.images = np.fromiter((np.tile(colour, (12, 12, 1)) for colour in self.colours), object)
        self.x = self.colours / 127.5 - 1
        weight, bias = random.normal(0, 3, (4, 3)), random.normal(size=4)
        self.start = np.concatenate([np.ones(3), np.zeros(3), weight.ravel(), bias])
        pooled = {"heads.weight": weight, "heads.bias": bias}
        self.bundle = bundle.derived({name: np.stack([0 * one, one], dtype=np.float32) for name, one in pooled.items()})

        def encoder(bundle, device):
            layers = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(3), nn.Flatten())
            layers[1].running_var -= layers[1].eps
            return Encoder(layers, bundle.manifest.preprocessing)

        monkeypatch.setattr(Bundle, "encoder", encoder)

    def answers(self, method):
        return baseline(method, self.bundle, self.x.astype(np.float32), self.images, "cpu")

    @staticmethod
    def chances(weights, x):
        scale, shift, weight, bias = np.split(weights, [3, 6, 18])
        return softmax((scale * x + shift) @ weight.reshape(4, 3).T + bias, axis=1)


@pytest.fixture
def tiny(bundle, monkeypatch):
    return Tiny(bundle, monkeypatch)


ENCODER, HEAD = np.arange(22) < 6, np.arange(22) >= 6


@pytest.mark.parametrize(
    ("method", "loss", "trained"),
    [
        ("tent-head", mean_entropy, HEAD),
        ("pseudo-label-head", pseudo_label, HEAD),
        ("pseudo-label-all", pseudo_label, ENCODER | HEAD),
        ("shot", shot, ENCODER),
        ("shot-im", shot_im, ENCODER),
    ],
)
def test_each_batch_is_answered_and_then_moves_its_method_s_weights_by_one_adam_step(tiny, method, loss, trained):
    weights, mean, square, expected = tiny.start, 0, 0, []
    for step, x in enumerate(np.split(tiny.x, [32, 64, 96]), 1):
        expected.append(tiny.chances(weights, x))
        gradient = trained * approx_fprime(weights, lambda w, x=x: loss(tiny.chances(w, x)))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weights = weights - 5e-5 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    expected = np.concatenate(expected)
    assert np.abs(expected - tiny.chances(tiny.start, tiny.x)).max() > 5e-5
    np.testing.assert_allclose(tiny.answers(method), expected, rtol=0, atol=1e-6)


def test_batch_stats_normalises_each_batch_by_itself_and_learns_nothing(tiny):
    normalised = [(x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) for x in np.split(tiny.x, [32, 64, 96])]
    np.testing.assert_allclose(tiny.answers("batch-stats"), tiny.chances(tiny.start, np.vstack(normalised)), atol=1e-4)


def test_batch_stats_refuses_an_encoder_with_no_batch_norm(bundle, features, shifted):
    with pytest.raises(AcclimateError, match="batch-stats needs batch norm layers"):
        baseline("batch-stats", bundle, features, np.array(shifted), "cpu")


@pytest.mark.parametrize("method", BASELINES)
def test_an_onnx_model_has_only_the_methods_that_work_on_features(bundle, features, shifted, method):
    imported, stream = bundle.derived({}, backbone=ONNX), (features[:40], np.array(shifted[:40]), "cpu")
    if method in ON_FEATURES:
        np.testing.assert_array_equal(baseline(method, imported, *stream), baseline(method, bundle, *stream))
    else:
        with pytest.raises(AcclimateError, match=r"imported from an ONNX file.* another method"):
            baseline(method, imported, *stream)


def test_without_torch_a_method_says_what_to_install(bundle, features, shifted, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, losses.__name__)
    with pytest.raises(AcclimateError, match=r"shot needs torch.* pip install \.$"):
        baseline("shot", bundle, features, np.array(shifted), "cpu")
