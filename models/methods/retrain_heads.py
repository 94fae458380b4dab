"""DRM's pseudo-label retraining, of the heads alone."""

from dataclasses import replace

import numpy as np

from ..arrays import Tensors, one_hot, softmax
from ..bundle import Bundle
from ..heads import Verdict
from ..stream_settings import StreamSettings
from .contract import Batch

RATE = 1e-4


class RetrainHeads:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        start = np.concatenate([bundle.heads.weight, bundle.heads.bias[..., None]], axis=-1)  # [H, C, D + 1]
        self.restore({"heads": start, "mean": 0 * start, "square": 0 * start, "steps": np.array(0)})

    def period(self, settings: StreamSettings) -> int:
        return settings.batch

    def predict(self, batch: Batch, frozen: Verdict | None, settings: StreamSettings) -> Verdict:
        manifest = self._bundle.manifest
        return self._heads.judge(batch.features, settings.applied_to(manifest.rule), manifest.temperature)

    def learn(self, batch: Batch, settings: StreamSettings) -> None:
        probabilities = self.predict(batch, None, settings).probabilities
        targets = one_hot(probabilities.argmax(1), probabilities.shape[1])[:, None]
        inputs = np.pad(batch.features, [(0, 0), (0, 1)], constant_values=1)
        for _ in range(settings.steps):
            errors = softmax(self._heads.logits(batch.features)) - targets  # [N, H, C]
            gradient = np.tensordot(errors, inputs, (0, 0)) / len(inputs)
            steps = int(self._state["steps"]) + 1
            mean = 0.9 * self._state["mean"] + 0.1 * gradient
            square = 0.999 * self._state["square"] + 0.001 * gradient**2
            step = mean / (1 - 0.9**steps) / (np.sqrt(square / (1 - 0.999**steps)) + 1e-8)
            heads = self._state["heads"] - (settings.rate or RATE) * step
            self.restore({"heads": heads, "mean": mean, "square": square, "steps": np.array(steps)})

    def state(self) -> Tensors:
        return self._state

    def restore(self, state: Tensors) -> None:
        self._state = state
        weight, bias = state["heads"][..., :-1].copy(), state["heads"][..., -1]
        self._heads = replace(self._bundle.heads, weight=weight, bias=bias)
