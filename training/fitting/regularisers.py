"""Cheap aids to fine-tuning that work on a convolutional backbone's early stages, where style is decided."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...models.encoders.encoder import Encoder
from ...models.errors import AcclimateError

EARLY = (4, 8)  # how many times a stage has shrunk the image: a ResNet's first two
MIX_CHANCE, MIX_SHAPE = 0.5, 0.1  # MixStyle's own


def early_stages(encoder: Encoder) -> list[nn.Module]:
    stages = [stage for stage in getattr(encoder.backbone, "feature_info", ()) if stage["reduction"] in EARLY]
    if not stages or not any(isinstance(layer, nn.BatchNorm2d) for layer in encoder.modules()):
        raise AcclimateError("mixstyle and freeze-early need a timm backbone with batch norm, such as a ResNet.")
    return [encoder.backbone.get_submodule(stage["module"]) for stage in stages]


def freeze_early(encoder: Encoder) -> None:
    """Everything up to the end of the early stages."""
    *_, last = early_stages(encoder)[-1].parameters()
    for weight in encoder.parameters():
        weight.requires_grad_(False)
        if weight is last:
            return


@contextmanager
def mixing_styles(encoder: Encoder, random: np.random.Generator) -> Iterator[None]:
    with ExitStack() as hooks:
        for stage in early_stages(encoder):
            if random.random() < MIX_CHANCE:
                hooks.enter_context(stage.register_forward_hook(partial(_mixed_at_random, random)))
        yield


def _mixed_at_random(random: np.random.Generator, _: nn.Module, __: object, maps: Tensor) -> Tensor:
    shares = torch.tensor(random.beta(MIX_SHAPE, MIX_SHAPE, len(maps))).to(maps)
    return mixed_styles(maps, random.permutation(len(maps)).tolist(), shares)


def mixed_styles(maps: Tensor, partners: list[int], shares: Tensor) -> Tensor:
    """MixStyle. Each of the maps [N, channels, height, width] keeps a share [N] of its channels' means and spreads."""
    variance, mean = torch.var_mean(maps.detach(), (2, 3), keepdim=True)
    spread, own = (variance + 1e-6).sqrt(), shares[:, None, None, None]
    return (maps - mean) / spread * spread[partners].lerp(spread, own) + mean[partners].lerp(mean, own)
