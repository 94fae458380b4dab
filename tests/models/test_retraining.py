import numpy as np
import torch

from acclimate.models.schemas.rule import Rule
from acclimate.models.schemas.stream_settings import StreamSettings
from acclimate.models.streams.methods.retrain_all import NetworkStudent
from acclimate.models.streams.stream import Stream


def test_retraining_the_heads_is_adam_on_the_summed_cross_entropy(bundle, features):
    weight = torch.tensor(bundle.heads.weight, requires_grad=True)
    bias = torch.tensor(bundle.heads.bias, requires_grad=True)
    adam = torch.optim.Adam([weight, bias], lr=0.003)
    expected = []
    for z in torch.tensor(features[:64]).split(8):
        ensemble = ((z @ weight.mT + bias[:, None]) / bundle.manifest.temperature).softmax(-1).mean(0).detach()
        expected.append(ensemble)
        for _ in range(2):
            adam.zero_grad()
            heads = z @ weight.mT + bias[:, None]
            sum(torch.nn.functional.cross_entropy(head, ensemble.argmax(1)) for head in heads).backward()
            adam.step()

    settings = StreamSettings(method="retrain-heads", selection="uniform", batch=8, steps=2, rate=0.003, guards=False)
    answers = Stream(bundle, settings).predict(features[:64])

    np.testing.assert_allclose(answers.probabilities, torch.cat(expected), atol=1e-4)


def test_retraining_all_is_adam_on_the_encoder_too(bundle, features, shifted):
    pixels = np.stack([bundle.manifest.preprocessing.pixels(file) for file in shifted[:48]])
    encoder = bundle.encoder("cpu")
    weight, bias = (torch.tensor(part, requires_grad=True) for part in (bundle.heads.weight, bundle.heads.bias))
    adam = torch.optim.Adam([*encoder.parameters(), weight, bias], lr=1e-4)
    expected = []
    for batch in torch.tensor(pixels).split(16):
        heads = encoder(batch) @ weight.mT + bias[:, None]
        expected.append((heads / bundle.manifest.temperature).softmax(-1).mean(0).detach())
        adam.zero_grad()
        sum(torch.nn.functional.cross_entropy(head, head.argmax(1)) for head in heads).backward()
        adam.step()

    settings = {"selection": "uniform", "batch": 16, "rate": 1e-4, "guards": False, "pseudo_labels": "per-head"}
    answers = Stream(bundle, StreamSettings(method="retrain-all", **settings)).predict(features[:48], pixels)

    np.testing.assert_allclose(answers.probabilities, torch.cat(expected), atol=5e-3)
    assert (
        np.abs(answers.probabilities - bundle.predict(features[:48], Rule(selection="uniform")).probabilities).max()
        > 0.05
    )


def test_retraining_all_takes_a_rate_in_proportion_to_the_weights(bundle):
    layers = [tensor for name, tensor in bundle.tensors.items() if name.startswith("encoder.") and tensor.ndim > 1]
    lower_median = sorted(np.sqrt(np.square(layer).mean()) for layer in layers)[1]
    np.testing.assert_allclose(NetworkStudent(bundle, "cpu").rate, 1e-4 * lower_median, rtol=1e-4)


def test_guards_prevent_the_collapse_that_sorted_classes_cause(gaussians):
    bundle, features, truths = gaussians
    rows = np.argsort(np.tile(truths, 4), kind="stable") % len(truths)

    def gain(guards):
        answers = Stream(bundle, StreamSettings(method="retrain-heads", rate=0.03, guards=guards)).predict(
            features[rows]
        )
        return (answers.adapted_labels == truths[rows]).mean() - (answers.frozen_labels == truths[rows]).mean()

    assert gain(guards=False) < -0.1
    assert gain(guards=True) > gain(guards=False) + 0.1
