"""Published methods to compare with. All use the pooled head, and see a whole batch before they answer."""

import numpy as np

from ...models.arrays import Array, entropy, log, one_hot, softmax, unit
from ...models.classifier.bundle import Bundle
from ...models.encoders.runtime import BATCH
from ...models.errors import AcclimateError
from ..data.features import pixel_batches

T3A_SUPPORTS = 100  # for each class
LAME_BATCH, LAME_NEIGHBOURS, LAME_ROUNDS = 64, 5, 100
TENT_BATCH, TENT_RATE = 64, 2.5e-4  # the paper's, for ImageNet


def t3a(bundle: Bundle, z: Array) -> Array:
    """Iwasawa and Matsuo (2021): a class's template is the sum of its most confident features."""
    weight, bias = bundle.heads.weight[-1], bundle.heads.bias[-1]
    supports, answers = weight, []
    for start in range(0, len(z), BATCH):
        batch = z[start : start + BATCH]
        supports = np.vstack([supports, batch])
        chances = softmax(supports @ weight.T + bias)
        labels, surest = chances.argmax(1), np.argsort(entropy(chances), kind="stable")
        kept = np.concatenate([surest[labels[surest] == label][:T3A_SUPPORTS] for label in np.unique(labels)])
        supports = supports[kept]
        templates = unit(one_hot(labels[kept], len(bias)).T @ unit(supports))
        answers.append(softmax(batch @ templates.T))
    return np.concatenate(answers)


def lame(bundle: Bundle, z: Array) -> Array:
    """Boudiaf et al. (2022): each answer is pulled toward those of its nearest neighbours in its batch."""
    weight, bias = bundle.heads.weight[-1], bundle.heads.bias[-1]
    batches = np.split(z, range(LAME_BATCH, len(z), LAME_BATCH))
    return np.concatenate([laplacian_adjusted(softmax(batch @ weight.T + bias), batch) for batch in batches])


def laplacian_adjusted(probabilities: Array, z: Array) -> Array:
    """The fixed point of q ∝ p · exp(W q), where W joins each image to its nearest others by cosine."""
    cosines = unit(z) @ unit(z).T
    np.fill_diagonal(cosines, -np.inf)
    nearest = np.argsort(-cosines, axis=1, kind="stable")[:, : min(LAME_NEIGHBOURS, len(z) - 1)]
    adjusted = probabilities
    for _ in range(LAME_ROUNDS):
        adjusted, earlier = softmax(log(probabilities) + adjusted[nearest].sum(1)), adjusted
        if np.abs(adjusted - earlier).max() < 1e-6:
            break
    return adjusted


def tent(bundle: Bundle, images: Array, device: str) -> Array:
    """Wang et al. (2021): lower the entropy through the norm layers' scales and shifts, on batch statistics."""
    import torch
    from torch import nn

    encoder = bundle.encoder(device).requires_grad_(False)
    kinds = nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm
    norms = nn.ModuleList(module for module in encoder.modules() if isinstance(module, kinds))
    if not list(norms.parameters()):
        raise AcclimateError("tent needs normalisation layers, and this encoder has none. Choose another method.")
    next(encoder.parameters()).requires_grad_()  # torch 2.9 crashes in a batch norm whose input needs no gradient
    optimiser = torch.optim.SGD(norms.train().requires_grad_().parameters(), TENT_RATE, momentum=0.9)
    weight, bias = (torch.tensor(part[-1], device=encoder.device) for part in (bundle.heads.weight, bundle.heads.bias))
    answers = []
    for pixels in pixel_batches(images, bundle.manifest.preprocessing, TENT_BATCH):
        # Twice the same image has the same statistics, and batch norm refuses a single value.
        batch = torch.tensor(pixels, device=encoder.device).expand(max(2, len(pixels)), -1, -1, -1)
        logs = (encoder(batch)[: len(pixels)] @ weight.T + bias).log_softmax(1)
        optimiser.zero_grad()
        (-(logs.exp() * logs).sum(1).mean()).backward()
        optimiser.step()
        answers.append(logs.exp().numpy(force=True))
    return np.concatenate(answers)
