"""Domains and classes of very different sizes."""

import numpy as np
import pytest

from acclimate.models.arrays import entropy
from acclimate.models.images.preprocessing import Preprocessing
from acclimate.models.schemas.rule import Rule
from acclimate.models.schemas.stream_settings import StreamSettings
from acclimate.models.streams.stream import Stream
from acclimate.training.data.dataset import Dataset
from acclimate.training.fitting.balance import Balance
from acclimate.training.fitting.batches import Batches
from acclimate.training.settings import TrainingSettings
from tests.training.helpers import bundle_of

MEANS = np.random.default_rng(0).normal(0, 0.5, (3, 32))


def sites(counts, seed=0):
    """Features and data, from the number of images of each class at each site."""
    origins, labels = np.divmod(np.repeat(np.arange(np.size(counts)), np.ravel(counts)), len(counts[0]))
    z = MEANS[labels] + np.random.default_rng(seed).normal(size=(len(labels), 32))
    domains = [f"site-{k:03}" for k in range(len(counts))]
    return z.astype(np.float32), Dataset(list("abc")[: len(counts[0])], domains, labels, labels, origins)


def test_one_domain_trains_a_single_head_that_still_adapts():
    bundle = bundle_of(*sites([[300, 300, 300]]))
    z, data = sites([[200, 200, 200]], seed=1)
    rows = np.random.default_rng(0).permutation(600)
    shift = 0.8 * (MEANS[0] - MEANS.mean(0)) + 0.5
    answers = Stream(bundle, StreamSettings()).predict((z + shift)[rows])
    assert bundle.manifest.heads == [None]
    assert (answers.adapted_labels == data.labels[rows]).mean() > (answers.frozen_labels == data.labels[rows]).mean()


def test_a_head_whose_domain_lacks_a_class_neither_rules_it_out_nor_wins_by_confidence():
    bundle = bundle_of(*sites([[200, 200, 200], [580, 20, 0], [600, 0, 0], [5, 5, 5]]))
    assert bundle.manifest.heads == ["site-000", "site-001", None]
    z, data = sites([[200, 200, 200]], seed=1)
    opinions = bundle.predict(z, Rule(selection="pem")).head_probabilities
    lacking, pooled = (opinions[data.labels == 2, head].argmax(1) == 2 for head in (1, 2))
    assert lacking.mean() > pooled.mean() - 0.05
    assert (entropy(opinions).argmin(1) == 1).mean() < 0.6


def test_a_class_of_one_in_a_hundred_is_not_lost():
    bundle = bundle_of(*sites([[990, 10], [990, 10]]))
    z, data = sites([[500, 500]], seed=1)
    right = bundle.predict(z).probabilities.argmax(1) == data.labels
    assert right[data.labels == 0].mean() > 0.97
    assert right[data.labels == 1].mean() > 0.5


def test_with_180_domains_a_batch_keeps_its_size_and_hears_the_small_ones():
    sizes = np.geomspace(2000, 1, 180).astype(int)
    _, data = sites([[size, 1 + size // 100] for size in sizes])
    blank = np.zeros((8, 8), np.uint8)
    data = Dataset(data.classes, data.domains, np.fromiter([blank] * len(data), object), data.labels, data.origins)
    balance = Balance.of(data, domain_heads=True)
    assert len(balance.heads) == (sizes >= 31).sum() == balance.count - 1

    preprocessing = Preprocessing(height=8, width=8, mean=(0, 0, 0), std=(1, 1, 1))
    batches = Batches(data, balance, preprocessing, TrainingSettings(augment="none"))
    drawn = [batches[step][0] for step in range(100)]
    assert {(len(batch.pixels), *batch.labels.shape) for batch in drawn} == {(48, 6, 8)}
    assert balance.count - 1 in np.concatenate([batch.environments for batch in drawn])
    assert np.mean([batch.labels.numpy() for batch in drawn]) == pytest.approx(0.2, abs=0.07)
