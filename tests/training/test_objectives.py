import copy
import math
from typing import get_args

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch import nn
from torch.nn.functional import cross_entropy

from acclimate import AcclimateError
from acclimate.models.encoders.adapters import Adapters
from acclimate.models.encoders.encoder import Encoder
from acclimate.training.fitting.batches import Batch
from acclimate.training.fitting.bilevel import Learner, check_steps, risk_after_virtual_step
from acclimate.training.fitting.network import Network
from acclimate.training.fitting.objectives import OBJECTIVES, OWN_STEP, Outputs, Sizes, Step, new_objective
from acclimate.training.fitting.probe import Linear
from acclimate.training.settings import ObjectiveName, TrainingSettings
from tests.training.helpers import new_encoder


@pytest.fixture
def outputs():
    torch.manual_seed(0)
    z = torch.randn(3, 6, 4, requires_grad=True)
    return Outputs(z, torch.randn(1, 3, 6, 2), torch.randint(2, (3, 6)), torch.arange(3))


def objective(name, weight=None):
    return new_objective(name, weight, Sizes(environments=3, classes=2, width=4))


def expected_penalties(outputs):
    z, logits, labels = outputs.z.detach().numpy(), outputs.logits[0], outputs.labels
    pairs = [(z[0], z[1]), (z[0], z[2]), (z[1], z[2])]

    def kernel(x, y):
        return sum(np.exp(-(10.0**power) * cdist(x, y, "sqeuclidean")).mean() for power in range(-3, 4))

    def slope(k, half):
        scale = torch.ones((), requires_grad=True)
        return torch.autograd.grad(cross_entropy(scale * logits[k, half::2], labels[k, half::2]), scale)[0].item()

    irm, bottleneck = np.mean([slope(k, 0) * slope(k, 1) for k in range(3)]), z.reshape(18, 4).var(0, ddof=1).mean()
    return {
        "erm": 0,
        "vrex": 3000 * np.var([cross_entropy(logits[k], labels[k]).item() for k in range(3)]),
        "irm": 100 * irm,
        "ib-erm": 100 * bottleneck,
        "ib-irm": 100 * (irm + bottleneck),
        "coral": np.mean([((x - y).mean(0) ** 2).mean() + ((np.cov(x.T) - np.cov(y.T)) ** 2).mean() for x, y in pairs]),
        "mmd": np.mean([kernel(x, x) + kernel(y, y) - 2 * kernel(x, y) for x, y in pairs]),
    }


@pytest.mark.parametrize("name", ["erm", "vrex", "irm", "ib-erm", "ib-irm", "coral", "mmd"])
def test_each_penalty_is_the_published_one(outputs, name):
    risk = cross_entropy(outputs.logits.reshape(18, 2), outputs.labels.flatten()).item()
    assert objective(name)(outputs).item() == pytest.approx(risk + expected_penalties(outputs)[name], rel=1e-4)


def test_groupdro_moves_its_weights_toward_the_worst_domain(outputs):
    dro, risks, q = objective("groupdro", 0.5), outputs.risks().numpy(), np.ones(3)
    for _ in range(3):
        q *= np.exp(0.5 * risks)
        assert dro(outputs).item() == pytest.approx(q @ risks / q.sum())
        dro.take(Step(lambda _: outputs, batch(), weights={}, rate=0, descend=lambda _: None))


def test_cdann_weighs_classes_alike_and_reverses_the_encoder_s_gradient(outputs):
    cdann = objective("cdann")
    guesses = cdann.adversary.guess(outputs.z + cdann.adversary.classes(outputs.labels))
    truths = torch.arange(3).repeat(6, 1).T
    own = sum(cross_entropy(guesses[outputs.labels == c], truths[outputs.labels == c]) for c in range(2)) / 2
    loss, inputs = cdann(outputs), [outputs.z, cdann.adversary.guess[0].weight]
    assert loss.item() == pytest.approx((outputs.risks().mean() + own).item())
    (to_encoder, to_adversary), expected = torch.autograd.grad(loss, inputs), torch.autograd.grad(own, inputs)
    torch.testing.assert_close((-to_encoder, to_adversary), expected)


def small_network(name="vrex", heads=None, weight=10):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    encoder = Encoder(layers, new_encoder().preprocessing.model_copy(update={"height": 2, "width": 2}))
    heads = heads or Linear(torch.randn(3, 2, 4).numpy(), np.zeros((3, 2), np.float32))
    adapters = Adapters(encoder, "residual", "matrix", "random", stem=True)
    return Network(encoder, adapters, heads, np.zeros((2, 2), np.float32), objective(name, weight))


def batch(environments=(0, 1)):
    pixels = torch.randint(256, (4 * len(environments), 2, 2, 3), dtype=torch.uint8)
    return Batch(pixels, torch.randint(2, (len(environments), 4)), torch.tensor(environments))


def test_a_domain_s_risk_averages_its_own_head_with_the_pooled_one():
    # With no weights, the heads give the true class 1/4, 3/4 and, pooled, 1/2. The third domain has no head.
    heads = Linear(np.zeros((3, 2, 4), np.float32), np.log([[1, 3], [3, 1], [1, 1]], dtype=np.float32))
    three = batch((0, 1, 2))
    risks = small_network(heads=heads)(three._replace(labels=0 * three.labels)).risks()
    assert risks.tolist() == pytest.approx([math.log(4 * 2) / 2, math.log(4 / 3 * 2) / 2, math.log(2)])


@pytest.mark.parametrize("name", ["vrex", "irm", "condcad", "causirl"])
def test_the_second_order_gradient_agrees_with_finite_differences(name):
    network, rate = small_network(name).double(), 0.05
    inner, outer, [alpha] = batch(), batch(), network.adapters.parameters()

    def after_a_real_step(change):
        other = small_network(name).double()
        next(other.adapters.parameters()).data += change
        other.objective(other(inner)).backward()
        torch.optim.SGD(other.model_weights().values(), rate).step()
        return other(outer).risks().mean().item()

    nudges = 1e-5 * torch.eye(alpha.numel(), dtype=torch.double).view(-1, *alpha.shape)
    expected = [(after_a_real_step(nudge) - after_a_real_step(-nudge)) / 2e-5 for nudge in nudges]
    [second] = torch.autograd.grad(risk_after_virtual_step(network, inner, outer, rate), alpha)
    [first] = torch.autograd.grad(network(outer).risks().mean(), alpha)
    assert second.flatten().tolist() == pytest.approx(expected, abs=1e-6)
    assert (second - first).abs().max() > 1e-4


@pytest.mark.parametrize(("bilevel", "moved"), [("first-order", False), ("joint", True)])
def test_only_joint_training_lets_the_objective_move_the_adapters(bilevel, moved):
    network = small_network()
    before = {name: weight.clone() for name, weight in network.named_parameters()}
    learner = Learner(network, TrainingSettings(preset="drm-map", learning_rate=1e-4, bilevel=bilevel).completed())
    learner.step(0, [batch()])
    changed = {name for name, weight in network.named_parameters() if not torch.equal(weight, before[name])}
    assert changed == set(before if moved else network.model_weights())


def test_the_outer_step_moves_only_the_adapters_and_on_the_plain_risk():
    network, twin, settings = (
        small_network(),
        small_network(),
        TrainingSettings(preset="drm-map", learning_rate=1e-4).completed(),
    )
    inner, outer = batch(), batch()
    Learner(network, settings).step(500, [inner, outer])
    Learner(twin, settings).step(500, [inner])
    twin(outer).risks().mean().backward(inputs=list(twin.adapters.parameters()))
    torch.optim.Adadelta(twin.adapters.parameters(), lr=0.05 / 2).step()  # half way, the cosine is a half
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), atol=1e-8, rtol=0)


def test_the_penalty_rises_half_way_and_adam_starts_again_more_slowly(outputs):
    network = small_network()
    learner = Learner(network, TrainingSettings(preset="drm-map", learning_rate=1e-4, steps=4).completed())
    weights = []
    for step in range(4):
        learner.step(step, [batch(), batch()])
        weights.append(
            ((network.objective(outputs) - outputs.risks().mean()) / outputs.risks().var(correction=0)).item()
        )
    assert weights == pytest.approx([1, 1, 10, 10], rel=1e-3)
    assert learner.optimisers[0].state[network.pooled]["step"] == 2
    cosine = (1 - math.sqrt(0.5)) / 2
    assert [one.param_groups[0]["lr"] for one in learner.optimisers] == pytest.approx([1e-5 * cosine, 0.05 * cosine])


def test_the_settings_name_every_objective():
    assert get_args(ObjectiveName) == tuple(OBJECTIVES)


def learning(name, **settings):
    network = small_network(name, weight=None)
    settings = TrainingSettings(preset="drm-map", objective=name, learning_rate=1e-2, steps=6, **settings)
    return network, Learner(network, settings.completed())


@pytest.mark.parametrize("name", OWN_STEP)
@pytest.mark.parametrize("bilevel", ["first-order", "joint"])
def test_a_step_of_an_objective_s_own_moves_the_domains_heads_and_only_jointly_the_adapters(name, bilevel):
    network, learner = learning(name, bilevel=bilevel)
    before, drawn = copy.deepcopy(dict(network.named_parameters())), batch()
    learner.step(1, [drawn._replace(labels=0 * drawn.labels)])  # on one class, the domains agree
    changed = {name for name, weight in network.named_parameters() if not torch.equal(weight, before[name])}
    assert changed == set(before if bilevel == "joint" else network.model_weights())


@pytest.mark.parametrize("name", [*OWN_STEP, "groupdro", "causirl"])
def test_the_state_of_the_network_and_its_optimisers_is_all_that_resuming_needs(name):
    (whole, learner), (resumed, successor) = learning(name), learning(name)
    batches = [[batch((0, 1, 2)), batch()] for _ in range(6)]
    for step in range(3):
        learner.step(step, batches[step])
    resumed.load_state_dict(whole.state_dict())
    for old, new in zip(learner.optimisers, successor.optimisers, strict=True):
        new.load_state_dict(copy.deepcopy(old.state_dict()))
    for step in range(3, 6):
        learner.step(step, batches[step])
        successor.step(step, batches[step])
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["erm", "coral", "mmd", "groupdro", "vrex", "irm", "ib-erm", "ib-irm", "cdann"])
def test_an_objective_s_state_has_the_names_that_released_checkpoints_have(name):
    adversary = ["classes.weight", "guess.0.weight", "guess.0.bias", "guess.2.weight", "guess.2.bias"]
    assert list(objective(name).state_dict()) == [
        "shares",
        *(f"adversary.{key}" for key in adversary * (name == "cdann")),
    ]


@pytest.mark.parametrize("name", OWN_STEP)
def test_second_order_training_refuses_a_step_that_it_cannot_follow(name):
    with pytest.raises(AcclimateError, match="Choose first-order or joint"):
        check_steps(TrainingSettings(preset="map", objective=name, bilevel="second-order"))


@pytest.mark.parametrize("name", [*OWN_STEP, "arm"])
def test_several_processes_refuse_an_objective_that_needs_whole_batches(name, monkeypatch):
    monkeypatch.setattr("acclimate.training.fitting.bilevel.processes", lambda: 2)
    with pytest.raises(AcclimateError, match="Leave out torchrun"):
        check_steps(TrainingSettings(objective=name))
