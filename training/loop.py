"""Trains an encoder and its heads together."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from ..models.arrays import softmax
from ..models.encoder import Encoder
from ..models.errors import AcclimateError
from ..models.runtime import TorchRuntime, cores
from .batches import Batches
from .data import Dataset
from .features import features_of
from .probe import Linear, fit_heads
from .progress import say, track
from .scores import merit
from .settings import TrainingSettings

CHECKPOINTS = 5
PROBE_IMAGES = 600  # from each domain


class Network(nn.Module):
    """An encoder and its heads. A domain's head is the pooled head plus a correction of its own."""

    def __init__(self, encoder: Encoder, heads: Linear) -> None:
        super().__init__()
        self.encoder = encoder
        joined = torch.tensor(np.concatenate([heads.weight, heads.bias[..., None]], axis=-1))
        self.pooled = nn.Parameter(joined[-1].clone())  # [C, D + 1]
        self.corrections = nn.Parameter(joined[:-1] - joined[-1])  # [K or 0, C, D + 1]

    def heads(self) -> Linear:
        joined = torch.cat([self.pooled + self.corrections, self.pooled[None]]).detach().cpu().numpy()
        return Linear(joined[..., :-1].copy(), joined[..., -1].copy())

    def risks(self, z: Tensor, labels: Tensor) -> Tensor:
        """R_k [K], from features [K, B, D] and labels [K, B]."""
        z = nn.functional.pad(z, (0, 1), value=1.0)
        heads = [self.pooled, self.pooled + self.corrections] if len(self.corrections) else [self.pooled]
        losses = [cross_entropy(head @ z.mT, labels, reduction="none").mean(1) for head in heads]
        return torch.stack(losses).mean(0)


def fine_tune(encoder: Encoder, train: Dataset, validation: Dataset, settings: TrainingSettings) -> Linear:
    """Leaves the encoder at the checkpoint that did best on source validation, and returns its heads."""
    device = encoder.device
    network = Network(encoder, _first_heads(encoder, train, settings)).to(device)
    assert settings.learning_rate is not None
    optimiser = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _rate_factor(step / settings.steps))
    batches = DataLoader(
        Batches(train, encoder.preprocessing, settings),
        batch_size=None,
        num_workers=min(8, cores() - 1) if device.type == "cuda" else 0,
    )
    checkpoints = {math.ceil(settings.steps * k / CHECKPOINTS) for k in range(1, CHECKPOINTS + 1)}
    best_merit, best_state = (-math.inf, 0.0), {}

    # The encoder stays in eval mode, which freezes batch-norm statistics: batches mix domains.
    for step, (pixels, labels) in enumerate(track(batches, settings.steps, "Training"), start=1):
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bf16(device)):
            z = encoder(pixels.flatten(0, 1).to(device))
        loss = network.risks(z.float().unflatten(0, labels.shape), labels.to(device)).mean()
        if not loss.isfinite():
            raise AcclimateError(f"The loss is not finite at step {step}. Lower the learning rate.")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step in checkpoints:
            found = _validate(network, validation)
            say(f"Step {step}: balanced accuracy {found[0]:.1%} on source validation")
            if found > best_merit:
                best_merit, best_state = found, copy.deepcopy(network.state_dict())

    network.load_state_dict(best_state)
    return network.heads()


def _first_heads(encoder: Encoder, train: Dataset, settings: TrainingSettings) -> Linear:
    """Random heads would drag pretrained features about, so those get fitted ones to start from."""
    random = np.random.default_rng(settings.seed)
    runtime = TorchRuntime(encoder)
    if not settings.pretrained:
        width = features_of(train.paths[:1], encoder.preprocessing, runtime).shape[1]
        heads = len(train.domains) * settings.domain_heads + 1
        weight = random.normal(0, width**-0.5, (len(train.classes), width)).astype(np.float32)
        return Linear(np.stack([weight] * heads), np.zeros((heads, len(train.classes)), np.float32))
    members = [random.permutation(np.flatnonzero(train.origins == k)) for k in range(len(train.domains))]
    sample = train.take(np.concatenate([own[:PROBE_IMAGES] for own in members]))
    z = features_of(sample.paths, encoder.preprocessing, runtime, "Starting the heads")
    return fit_heads(z, sample, settings.domain_heads)


def _validate(network: Network, validation: Dataset) -> tuple[float, float]:
    """The merit of the heads' plain average: the selection is chosen later."""
    z = features_of(validation.paths, network.encoder.preprocessing, TorchRuntime(network.encoder))
    heads = network.heads()
    return merit(softmax(z @ heads.weight.mT + heads.bias[:, None]).mean(0), validation.labels)


def _rate_factor(done: float) -> float:
    """A short warm-up, then a cosine down to nothing."""
    return min(1, 0.1 + done / 0.05) * (1 + math.cos(math.pi * done)) / 2


def _has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
