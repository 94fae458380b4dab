"""DRM's two-dimensional problem: no one linear head solves it, and a head for each source does."""

import math

import numpy as np
import pytest

from acclimate.models.schemas.rule import Rule
from acclimate.training.data.dataset import Dataset
from acclimate.training.fitting.calibration import choose_rule, complete_heads
from acclimate.training.fitting.probe import Linear, fit_linear


def plane(height, seed):
    origins = np.repeat([0, 1], 1000)
    z = np.random.default_rng(seed).normal(size=(2000, 2)) + np.array([[-3, height], [3, height]])[origins]
    labels = np.where(origins == 0, z[:, 0] > -3, z[:, 0] <= 3).astype(np.int64)
    return z.astype(np.float32), Dataset(["no", "yes"], ["left", "right"], np.arange(2000), labels, origins)


@pytest.fixture(scope="module")
def heads():
    z, data = plane(-3, seed=0)
    members = [data.origins == 0, data.origins == 1, data.origins >= 0]
    fits = [fit_linear(z[own], data.labels[own], 2, decay=1.0) for own in members]
    return complete_heads(Linear(np.stack([f.weight for f in fits]), np.stack([f.bias for f in fits])), z, data.origins)


def accuracy_on_targets(heads, rule):
    z, data = plane(+3, seed=1)
    return (heads.predict(z, rule).probabilities.argmax(1) == data.labels).mean()


def test_distance_finds_the_right_head_where_pooling_and_entropy_fail(heads):
    assert accuracy_on_targets(heads, Rule(selection="l2sm", gamma=5)) > 0.9
    assert accuracy_on_targets(heads, Rule(selection="pooled")) < 0.6
    assert accuracy_on_targets(heads, Rule(selection="pem", gamma=math.inf)) < 0.6


def test_the_rule_chosen_on_the_sources_solves_the_targets(heads):
    z, validation = plane(-3, seed=2)
    rule, _ = choose_rule(heads, z, validation.labels)
    assert accuracy_on_targets(heads, rule) > 0.9


@pytest.mark.parametrize(("images", "misled", "kept"), [(2000, 40, True), (28, 2, True), (2000, 80, False)])
def test_a_small_lead_on_the_sources_does_not_displace_the_plain_average(images, misled, kept):
    # The second feature misleads both domains' heads, and not the pooled one.
    weight = np.array([[[0, 0], [1, -9]], [[0, 0], [1, -9]], [[0, 0], [1, 0]]], np.float32)
    labels = np.arange(images) % 2
    z = ((2 * labels - 1) * np.array([np.ones(images), np.arange(images) < misled])).T.astype(np.float32)
    heads = complete_heads(Linear(weight, np.zeros((3, 2), np.float32)), z, labels)
    assert (choose_rule(heads, z, labels)[0].selection == "uniform") == kept
