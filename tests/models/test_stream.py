import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from acclimate.models.answers import Answers
from acclimate.models.arrays import serialise
from acclimate.models.stream import Stream
from acclimate.models.stream_settings import StreamSettings

LEARNERS = [StreamSettings(method="retrain-heads", rate=0.01)]
each_learner = pytest.mark.parametrize("settings", LEARNERS, ids=lambda settings: settings.method)


@each_learner
@given(cuts=st.sets(st.integers(1, 199), max_size=12))
def test_answers_do_not_depend_on_how_the_stream_is_cut(bundle, features, settings, cuts):
    whole = Stream(bundle, settings).predict(features[:200])
    stream = Stream(bundle, settings)
    parts = Answers.join(*[stream.predict(part) for part in np.split(features[:200], sorted(cuts))])
    np.testing.assert_allclose(parts.probabilities, whole.probabilities, atol=1e-6)


@each_learner
def test_an_image_is_predicted_before_it_is_learnt_from(bundle, features, settings):
    answers = Stream(bundle, settings).predict(features[:96])
    frozen = bundle.judge(features[:96]).probabilities
    np.testing.assert_array_equal(answers.probabilities[:32], frozen[:32])
    assert np.abs(answers.probabilities[32:] - frozen[32:]).max() > 0.01
    assert answers.adapted.tolist() == [False] * 32 + [True] * 64
    np.testing.assert_array_equal(answers.frozen_labels, frozen.argmax(1))


@each_learner
@given(stop=st.integers(1, 199))
def test_a_restored_stream_goes_on_exactly(bundle, features, settings, stop):
    stream, restored = Stream(bundle, settings), Stream(bundle, settings)
    stream.predict(features[:stop])
    restored.restore(safetensors.numpy.load(serialise(stream.state())))
    rest = features[stop:250]
    np.testing.assert_array_equal(restored.predict(rest).probabilities, stream.predict(rest).probabilities)
    assert restored.vitals() == stream.vitals()


@each_learner
def test_a_reset_stream_starts_afresh(bundle, features, settings):
    stream = Stream(bundle, settings)
    first = stream.predict(features[:100])
    stream.reset()
    np.testing.assert_array_equal(stream.predict(features[:100]).probabilities, first.probabilities)


def test_vitals_weigh_recent_images_most(bundle, features):
    stream = Stream(bundle, StreamSettings(method="frozen"))
    p = stream.predict(features).probabilities.astype(float)
    ages = np.arange(len(p))[::-1]
    expected = np.average(-(p * np.log(p)).sum(1), weights=(255 / 256) ** ages)
    assert stream.vitals().entropy == pytest.approx(expected, rel=1e-4)
