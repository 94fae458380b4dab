import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import binomtest

from acclimate.models.streams.review.betting import STAKES, interval


def plain(values):
    return interval(np.array(values, float), np.ones(len(values)), 0, 1)


@pytest.mark.parametrize(("right", "wrong"), [(3, 0), (70, 30), (20, 180)])
def test_a_bound_is_where_the_capital_reaches_40(right, wrong):
    def capital(m, wins, losses):
        return math.fsum((1 + f * (1 - m) / m) ** wins * (1 - f) ** losses for f in STAKES.tolist()) / len(STAKES)

    found, share = plain([1] * right + [0] * wrong), right / (right + wrong)
    assert found.value == pytest.approx(share)
    assert found.low == pytest.approx(brentq(lambda m: capital(m, right, wrong) - 40, 1e-3, share), abs=2e-4)
    high = 1 - brentq(lambda m: capital(m, wrong, right) - 40, 0.03, 1 - share) if wrong else 1
    assert found.high == pytest.approx(high, abs=2e-4)
    exact = binomtest(right, right + wrong).proportion_ci()  # which holds for one look only
    assert found.low <= exact.low and exact.high <= found.high


@pytest.mark.parametrize("truth", [0.05, 0.5, 0.9])
def test_an_interval_holds_though_one_looks_after_every_few_labels(truth):
    def always_holds(right):
        return all((found := plain(right[:n])).low <= truth <= found.high for n in (1, 2, 3, 5, 9, 20, 45, 100, 300))

    assert np.mean([always_holds(run) for run in np.random.default_rng(0).random((100, 300)) < truth]) >= 0.95


def test_weights_undo_a_draw_that_favours_the_errors():
    random = np.random.default_rng(0)
    hard = random.random(4000) < 0.5  # in truth a tenth of the images
    right = random.random(4000) < np.where(hard, 0.2, 0.9)
    found = interval(right, np.where(hard, 0.2, 1.8), 0, 1, heaviest=1.8)
    assert 0.8 < found.low < 0.83 < found.high < 0.86
