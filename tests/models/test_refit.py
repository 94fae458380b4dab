from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from scipy.stats import multivariate_normal

from acclimate.models.arrays import softmax
from acclimate.models.methods.discriminant import gaussian_rule
from acclimate.models.methods.runs import follow_runs, pull_of
from acclimate.models.methods.strangeness import Strangeness
from acclimate.models.sources import Sources
from acclimate.models.stream import Stream
from acclimate.models.stream_settings import StreamSettings
from acclimate.training.scenarios import SCENARIOS

MEANS = np.array([[2.0, 0, 0], [-2, 0, 0]])
COVARIANCE = np.array([[1, 0.3, 0], [0.3, 1.5, 0], [0, 0, 0.5]])
SOURCES = Sources(None, None, MEANS, MEANS[None], COVARIANCE, np.array([0.5, 0.5]), None, None)


def gain(bundle, z, labels):
    answers = Stream(bundle, StreamSettings()).predict(z)
    return (answers.adapted_labels == labels).mean() - (answers.frozen_labels == labels).mean()


@pytest.mark.parametrize("scenario", ["shuffled", "bursts", "sorted"])
def test_it_gains_on_a_new_domain(gaussians, scenario):
    bundle, features, truths = gaussians
    rows = SCENARIOS[scenario](truths, 0 * truths, np.random.default_rng(0))
    assert gain(bundle, features[rows], truths[rows]) > 0.03


@pytest.mark.parametrize("scenario", ["shuffled", "sorted", "bursts", "long-tail", "two-class", "rare"])
def test_it_leaves_source_images_as_good_as_they_were(bundle, familiar, scenario):
    z, labels = familiar
    rows = SCENARIOS[scenario](labels, 0 * labels, np.random.default_rng(0))
    assert gain(bundle, z[rows], labels[rows]) >= -0.01


def test_the_shift_score_tells_a_new_domain_from_a_new_class_mix(bundle, features, familiar):
    def shift(z):
        stream = Stream(bundle, StreamSettings(method="frozen"))
        stream.predict(z)
        return stream.vitals().shift

    z, labels = familiar
    assert max(shift(z), shift(z[labels == 0])) < 1 < 3 < shift(features)


@pytest.mark.parametrize("kind", ["identical", "blank", "noise"])
def test_one_window_later_it_has_recovered_from_senseless_images(bundle, features, senseless, kind):
    window = np.tile(features, (3, 1))[:1056]
    fresh, abused = Stream(bundle, StreamSettings()), Stream(bundle, StreamSettings())
    fresh.predict(np.concatenate([features[:8], window]))  # 1,000 images leave 8 over
    abused.predict(np.concatenate([senseless[kind], window]))
    np.testing.assert_allclose(abused.predict(features).probabilities, fresh.predict(features).probabilities, atol=1e-3)


def test_after_a_move_to_another_site_the_old_one_s_images_are_left_out(gaussians):
    bundle, here, _ = gaussians
    there = here[::-1] + np.resize(np.float32([2.5, -2.5]), here.shape[1])
    moved, fresh = Stream(bundle, StreamSettings(runs=False)), Stream(bundle, StreamSettings(runs=False))
    moved.predict(there[:320])
    np.testing.assert_allclose(*(one.predict(here[:128]).probabilities[32:] for one in (moved, fresh)), atol=1e-4)


def test_the_rule_is_that_of_gaussians_drawn_toward_the_sources():
    random = np.random.default_rng(0)
    x, q = random.normal(1, 2, (50, 3)), random.dirichlet([1, 1], 50)
    shift = sum(x[i] - q[i] @ MEANS for i in range(50)) / (50 + 16)
    means = [(q[:, c] @ x + 20 * (MEANS[c] + shift)) / (q[:, c].sum() + 20) for c in range(2)]
    scatter = sum(q[i, c] * np.outer(x[i] - means[c], x[i] - means[c]) for i in range(50) for c in range(2))
    covariance = 0.7 * (scatter + 500 * COVARIANCE) / 550 + 0.3 * np.eye(3)
    densities = np.stack([multivariate_normal(mean, covariance).pdf(x) for mean in means], axis=1)

    weight, bias = gaussian_rule(SOURCES, q.sum(0), q.T @ x, x.T @ x)

    np.testing.assert_allclose(softmax(x @ weight + bias), densities / densities.sum(1, keepdims=True))


def test_the_shift_score_is_a_mahalanobis_distance_less_chance():
    shift, counts = np.array([0, 2.0, 1]), np.array([700.0, 300])
    precision = np.linalg.inv(0.7 * COVARIANCE + 0.3 * np.eye(3))
    expected = mahalanobis(shift * 1000 / 1016, 0 * shift, precision) ** 2
    expected -= np.trace(precision @ COVARIANCE) * 1000 / 1016**2
    assert SOURCES.shift_score(counts @ MEANS + 1000 * shift, counts, 1000) == pytest.approx(expected)


def test_source_images_are_told_from_the_new_site_s_in_a_mixed_window():
    random = np.random.default_rng(0)
    frozen, new = np.eye(2)[random.integers(2, size=600)], np.arange(600) < 400
    x = frozen @ MEANS + random.multivariate_normal([0, 0, 0], COVARIANCE, 600) + np.outer(new, [0, 0, 9])
    assert ((Strangeness(SOURCES, x, frozen)(x, frozen) > 0.5) == new).mean() > 0.99
    known = replace(SOURCES, domain_means=np.stack([MEANS, MEANS + np.array([0, 0, 9])]))
    assert Strangeness(known, x, frozen)(x, frozen).mean() < 0.2


def test_runs_break_near_ties_only_and_shuffled_streams_have_none():
    in_runs = np.eye(3)[np.arange(300) // 10 % 3]
    assert pull_of(np.random.default_rng(0).permutation(in_runs)) == 0
    assert pull_of(in_runs) == 2
    last = np.array([1.0, 0])
    np.testing.assert_allclose(follow_runs(np.array([[0.4, 0.6]]), last, 2), [[2 / 3, 1 / 3]])
    np.testing.assert_allclose(follow_runs(np.array([[0.1, 0.9]]), last, 2), [[0.25, 0.75]])
