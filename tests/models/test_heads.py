import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acclimate.models.classifier.heads import Heads
from acclimate.models.classifier.selection import soft_weights
from acclimate.models.schemas.rule import Rule

Z = np.array([[3.0, 4.0]], np.float32)

# On Z, the heads give the first class 0.9, 0.5 and 0.25, and the first domain gets 0.8.
HEADS = Heads(
    weight=np.array([[[math.log(9) / 3, 0], [0, 0]], [[0, 0], [0, 0]], [[0, 0], [0, math.log(3) / 4]]], np.float32),
    bias=np.zeros((3, 2), np.float32),
    centres=np.array([[3, 0], [0, 4], [4, 3]], np.float32),
    domain_weight=np.zeros((2, 2), np.float32),
    domain_bias=np.array([math.log(4), 0], np.float32),
)


@pytest.mark.parametrize(
    ("selection", "scores"),
    [
        ("pem", [0.325083, 0.693147, 0.562335]),
        ("csm", [1 - 3 / 5, 1 - 4 / 5, 1 - 24 / 25]),
        ("l2sm", [4, 3, math.sqrt(2)]),
        ("nnm", [0.2, 0.8, 0.5]),
    ],
)
@pytest.mark.parametrize("gamma", [0, 0.5, 1, 5])
def test_scores_weights_and_mixture_follow_the_formulas(selection, scores, gamma):
    powers = [score**-gamma for score in scores]
    weights = [power / sum(powers) for power in powers]
    first_class = 0.9 * weights[0] + 0.5 * weights[1] + 0.25 * weights[2]

    output = HEADS.predict(Z, Rule(selection=selection, gamma=gamma))

    assert output.scores[0] == pytest.approx(scores, abs=1e-5)
    assert output.weights[0] == pytest.approx(weights, abs=1e-5)
    assert output.probabilities[0] == pytest.approx([first_class, 1 - first_class], abs=1e-5)


@pytest.mark.parametrize(
    ("selection", "first_class"),
    [("pem", 0.9), ("csm", 0.25), ("l2sm", 0.25), ("nnm", 0.9), ("uniform", 0.55), ("pooled", 0.25)],
)
def test_infinite_gamma_takes_the_best_head(selection, first_class):
    output = HEADS.predict(Z, Rule(selection=selection, gamma=math.inf))
    assert output.probabilities[0, 0] == pytest.approx(first_class)


def test_mixing_logits_takes_the_geometric_mean_of_the_odds():
    odds = (9 * 1 / 3) ** (1 / 3)
    output = HEADS.predict(Z, Rule(selection="uniform", mix="logits"))
    assert output.probabilities[0, 0] == pytest.approx(odds / (1 + odds))


def test_temperature_softens_each_head():
    assert HEADS.predict(Z, Rule(), temperature=2).head_probabilities[0, 0, 0] == pytest.approx(0.75)


def test_a_saturated_head_takes_all_the_weight():
    assert soft_weights(np.array([[0, 0.5, 1]], np.float32), Rule(gamma=1))[0] == pytest.approx([1, 0, 0], abs=1e-9)


@given(st.lists(st.floats(0, 1e6, width=32), min_size=1, max_size=8), st.floats(min_value=0))
def test_weights_are_a_distribution_that_favours_low_scores(scores, gamma):
    weights = soft_weights(np.array([scores], np.float32), Rule(gamma=gamma))[0]
    assert weights.sum() == pytest.approx(1)
    assert (np.diff(weights[np.argsort(scores)]) <= 0).all()
