"""Helpers that need torch."""

import numpy as np

from acclimate.training.data.split import drawn
from acclimate.training.fitting.balance import Balance
from acclimate.training.fitting.probe import fit_heads
from acclimate.training.fitting.start import start
from acclimate.training.settings import TrainingSettings
from acclimate.training.train import assemble


def new_encoder(backbone="conv4", **settings):
    return start(TrainingSettings(backbone=backbone, **settings)).encoder


def bundle_of(z, data):
    """Heads for made-up features, in a bundle that cannot encode."""
    held_back = drawn(data, np.arange(len(data)), seed=0)
    train, validation = data.take(~held_back), data.take(held_back)
    heads = fit_heads(z[~held_back], train, Balance.of(train, domain_heads=True))
    bundle = assemble(new_encoder(), b"", heads, z[~held_back], train, z[held_back], validation, TrainingSettings())
    bundle.tensors["blanks"] = np.zeros((1, z.shape[1]), np.float16)
    return bundle
