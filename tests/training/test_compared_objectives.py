"""The objectives that MAP is compared with, against NumPy and finite differences."""

from itertools import permutations, product

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import nn

from acclimate import AcclimateError
from acclimate.training.fitting.batches import Batch
from acclimate.training.fitting.objectives import Outputs, Sizes, Step, new_objective
from acclimate.training.fitting.objectives.sandmask import masked_mean

K, B, C, D = 3, 6, 2, 3
RATE = 0.1
_random = np.random.default_rng(0)
X, LABELS = _random.normal(size=(K, B, 2)), _random.integers(C, size=(K, B))
HEAD, THETA = _random.normal(size=(D, C)), _random.normal(size=(2, D))


class Toy(nn.Module):
    """z = tanh(x θ), under a fixed head."""

    def __init__(self):
        super().__init__()
        self.theta = nn.Parameter(torch.tensor(THETA))

    def forward(self, batch):
        z = (batch.pixels @ self.theta).tanh().unflatten(0, batch.labels.shape)
        return Outputs(z, (z @ torch.tensor(HEAD))[None], batch.labels, batch.environments)


def toy_batch():
    return Batch(torch.tensor(X).flatten(0, 1), torch.tensor(LABELS), torch.arange(K))


def objective(name, weight=None, seed=0):
    made = new_objective(name, weight, Sizes(K, C, D)).double()
    made.seed = [seed]
    return made


def stepped(objective):
    """θ after the objective's step, with plain gradient descent as the optimiser."""
    toy = Toy()

    def descend(loss):
        toy.theta.data -= RATE * torch.autograd.grad(loss, toy.theta)[0]

    objective.take(Step(toy, toy_batch(), {"theta": toy.theta}, RATE, descend))
    return toy.theta.detach().numpy()


def followed(objective):
    return (THETA - stepped(objective)) / RATE


def cross_entropy(logits, k):
    return -log_softmax(logits, 1)[range(B), LABELS[k]].mean()


def risk(theta, rows=range(K)):
    return np.mean([cross_entropy(np.tanh(X[k] @ theta) @ HEAD, k) for k in rows])


def derivative(function, at, nudge=1e-4):
    nudges = nudge * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(function(at + one) - function(at - one)) / (2 * nudge) for one in nudges], at.shape)


def risk_gradient(theta, rows):
    return derivative(lambda moved: risk(moved, rows), theta)


def matches(found, candidates):
    """The key of the only candidate that was found."""
    [key] = [key for key, expected in candidates.items() if np.allclose(found, expected, atol=1e-6, rtol=0)]
    return key


def test_mldg_adds_the_gradient_of_a_left_out_domain_after_a_trial_step():
    expected = {}
    for left_out in range(K):
        others = risk_gradient(THETA, set(range(K)) - {left_out})
        expected[left_out] = others + 0.7 * risk_gradient(THETA - RATE * np.sign(others), [left_out])
    assert {matches(followed(objective("mldg", 0.7, seed)), expected) for seed in range(20)} == set(range(K))


def test_fish_keeps_a_share_of_a_step_on_each_domain_in_a_random_order():
    expected = {}
    for order in permutations(range(K)):
        theta = THETA
        for k in order:
            theta = theta - RATE * risk_gradient(theta, [k])
        expected[order] = THETA + 0.3 * (theta - THETA)
    assert {matches(stepped(objective("fish", 0.3, seed)), expected) for seed in range(40)} == set(expected)


def test_iga_descends_the_risk_and_the_spread_of_the_domains_gradients():
    def loss(theta):
        return risk(theta) + 2 * K * np.var([risk_gradient(theta, [k]) for k in range(K)], axis=0).sum()

    np.testing.assert_allclose(followed(objective("iga", 2)), derivative(loss, THETA), atol=1e-5)


def test_the_sand_mask_by_hand():
    # The signs agree, with variance 50; disagree; agree, with variance 0; and are all 0.
    gradients = torch.tensor([[1.0, 1, -2, 0], [11, -3, -2, 0]])
    mask = np.array([np.tanh(10 * 0.5 / 50), 0, 1, 0])
    np.testing.assert_allclose(masked_mean(gradients, 0.5), mask * [6, -1, -2, 0] / mask.mean(), rtol=1e-6)
    assert masked_mean(torch.tensor([[1.0], [-2.0]]), 0.5).item() == 0


def test_sandmask_moves_only_the_weights_on_which_the_domains_agree():
    g = np.array([risk_gradient(THETA, [k]) for k in range(K)])
    agreed = (g > 0).all(0) | (g < 0).all(0)
    mask = agreed * np.tanh(10 * 0.5 / g.var(0, ddof=1))
    assert 0 < agreed.sum() < agreed.size
    np.testing.assert_allclose(followed(objective("sandmask")), mask * g.mean(0) / mask.mean(), atol=1e-6)


def test_trm_descends_the_transfer_risk_of_each_domain_s_own_head():
    def head_risk(w, theta, k):
        return cross_entropy(np.c_[np.tanh(X[k] @ theta), np.ones(B)] @ w.T, k)

    def head_gradient(w, theta, k):
        return derivative(lambda moved: head_risk(moved, theta, k), w)

    def expected_for(q, w, shares):
        """Its part of the gradient, its new head and its new shares."""
        x, others = np.c_[np.tanh(X[q] @ THETA), np.ones(B)], [k for k in range(K) if k != q]
        rate = 2 * B / (x**2).sum()
        for _ in range(30):
            w = w - rate * head_gradient(w, THETA, q)
        chances = softmax(x @ w.T, 1)
        hessian = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(u, u)) for p, u in zip(chances, x, strict=True)) / B
        inverse = rate * sum(np.linalg.matrix_power(np.eye(w.size) - rate * hessian, j) for j in range(10))
        v = inverse @ (shares @ [head_gradient(w, THETA, k).ravel() for k in others])

        def loss(theta):
            return shares @ [head_risk(w, theta, k) for k in others] - 0.5 * v @ head_gradient(w, theta, q).ravel()

        moved = shares * np.exp([0.01 * head_risk(w, THETA, k) for k in others])
        return derivative(loss, THETA), w, moved / moved.sum()

    trm, heads, shares = objective("trm", 0.5), np.zeros((K, C, D + 1)), np.full((K, K - 1), 0.5)
    for _ in range(2):  # the second step starts from the first one's heads and shares
        parts, heads, shares = zip(*map(expected_for, range(K), heads, shares), strict=True)
        np.testing.assert_allclose(followed(trm), risk_gradient(THETA, range(K)) + np.mean(parts, 0), atol=1e-6)


def test_trm_s_gradient_is_the_true_one_when_its_fit_and_series_converge(monkeypatch):
    monkeypatch.setattr("acclimate.training.fitting.objectives.trm.FITTING_STEPS", 1000)
    monkeypatch.setattr("acclimate.training.fitting.objectives.trm.SERIES_TERMS", 1000)
    random = np.random.default_rng(1)  # many images with random labels, so that each domain has one best head
    x, labels = random.normal(size=(2, 50, 1)), random.integers(C, size=(2, 50))

    def transfer_risk(z):
        heads = [LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12).fit(z[k], labels[k]) for k in (0, 1)]
        return np.mean([log_loss(labels[1 - k], heads[k].predict_proba(z[1 - k])) for k in (0, 1)])

    z, losses = torch.tensor(x, requires_grad=True), []
    outputs = Outputs(z, torch.zeros(1, 2, 50, C), torch.tensor(labels), torch.arange(2))
    step = Step(lambda _: outputs, Batch(z, outputs.labels, outputs.environments), {}, RATE, losses.append)
    new_objective("trm", 1, Sizes(2, C, 1)).double().take(step)
    direction = random.normal(size=x.shape)
    expected = (transfer_risk(x + 1e-4 * direction) - transfer_risk(x - 1e-4 * direction)) / 2e-4
    assert (torch.autograd.grad(losses, z)[0].numpy() * direction).sum() == pytest.approx(expected, rel=1e-4)


def test_condcad_is_the_surprise_that_a_neighbour_of_the_same_class_is_from_another_domain():
    z, places, surprises = np.tanh(X @ THETA), list(product(range(K), range(B))), []
    for i in places:
        nearness = {j: np.exp(z[i] @ z[j] / 0.1) for j in places if j != i and LABELS[j] == LABELS[i]}
        surprises.append(-np.log(sum(near for j, near in nearness.items() if j[0] != i[0]) / sum(nearness.values())))
    expected = risk(THETA) + 0.1 * (0.1 / 0.07) * np.mean(surprises)
    assert objective("condcad")(Toy()(toy_batch())).item() == pytest.approx(expected)


def test_condcad_adds_nothing_where_no_two_domains_share_a_class():
    z = torch.randn(2, 2, D, requires_grad=True)
    outputs = Outputs(z, torch.zeros(1, 2, 2, 3), torch.tensor([[0, 0], [1, 2]]), torch.arange(2))
    loss = objective("condcad")(outputs)
    assert loss.item() == pytest.approx(np.log(3))
    assert not torch.autograd.grad(loss, z)[0].any()


def test_causirl_compares_two_random_mixtures_of_the_domains():
    z, expected = np.tanh(X @ THETA), {"too few": risk(THETA)}
    for cuts in (cuts for cuts in product(range(B), repeat=K) if sum(cuts) > 1):
        x, y = map(np.vstack, zip(*(np.split(z[k], [cut]) for k, cut in enumerate(cuts)), strict=True))
        distance = ((x.mean(0) - y.mean(0)) ** 2).mean() + ((np.cov(x.T) - np.cov(y.T)) ** 2).mean()
        expected[cuts] = risk(THETA) + 100 * distance
    outputs = Toy()(toy_batch())
    drawn = [matches(objective("causirl", 100, seed)(outputs).item(), expected) for seed in range(200)]
    assert "too few" in drawn and len(set(drawn)) > 100


@pytest.mark.parametrize(("name", "weight"), [("fish", 0), ("fish", 2), ("sandmask", 1)])
def test_a_weight_that_has_no_meaning_is_refused(name, weight):
    with pytest.raises(AcclimateError, match=f"For {name}, penalty_weight is"):
        objective(name, weight)
