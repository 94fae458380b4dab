from itertools import product

import numpy as np
import pytest

from acclimate.models.streams.triage.threshold import NEVER, least_confidence, most_errors


@pytest.mark.parametrize("rate", [0.3, 0.5])
def test_over_every_possible_run_of_answers_the_risk_is_kept_and_mostly_spent(rate):
    runs = np.array(list(product((0, 1), repeat=14)))
    chances = rate ** runs.sum(1) * (1 - rate) ** (14 - runs.sum(1))
    assert 0.05 < chances[(runs.cumsum(1) <= most_errors(14, rate)).any(1)].sum() <= 0.1


@pytest.mark.parametrize(("max_error", "needed"), [(0.1, 22), (0.05, 45)])
def test_no_answer_passes_until_enough_have_been_right(max_error, needed):
    """The least n with (1 − max_error)ⁿ ≤ 0.1."""
    found = [least_confidence(np.linspace(1, 0.5, n), np.zeros(n, bool), max_error) for n in (needed - 1, needed)]
    assert found == [NEVER, 0.5]


def test_a_threshold_seldom_lets_more_errors_pass_than_it_may():
    """An answer errs with the chance 1 − confidence, so those over t err at (1 − t) / 2."""
    random = np.random.default_rng(0)
    thresholds = np.array(
        [least_confidence(c, random.random(1000) > c, 0.1) for c in random.uniform(0.5, 1, (100, 1000))]
    )
    assert np.mean(thresholds < 0.8) <= 0.1 and np.median(thresholds) < 0.9


def test_equal_confidences_pass_together_or_not_at_all():
    assert least_confidence(np.ones(200), np.arange(200) >= 100, 0.1) == NEVER
