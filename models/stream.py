"""One client's images in order, and all the logic of learning from them."""

import numpy as np

from .answers import Answers
from .arrays import Array, Tensors, entropy, nest, unnest
from .bundle import Bundle
from .methods.contract import Batch, Method
from .methods.retrain_heads import RetrainHeads
from .selection import Rule, RuleChange
from .stream_settings import StreamSettings
from .vitals import RecentMeans, Vitals


class Stream:
    """Plain and synchronous. The server, `evaluate` and the Python API all answer through it."""

    def __init__(self, bundle: Bundle, settings: StreamSettings) -> None:
        self.bundle = bundle
        self.settings = settings
        self.images = 0
        self.reset()

    def reset(self) -> None:
        """Forgets what was learnt."""
        self._method: Method | None = None if self.settings.method == "frozen" else RetrainHeads(self.bundle)
        self._updates = 0
        self._pending = np.zeros((0, self.bundle.heads.weight.shape[-1]), np.float16)
        self._recent = RecentMeans()

    def configure(self, settings: StreamSettings) -> None:
        earlier, self.settings = self.settings, settings
        if settings.method != earlier.method:
            self.reset()

    def predict(self, features: Array, rule: RuleChange | None = None) -> Answers:
        """Answers each of the rounded features [N, D] before learning from it.

        Updates fire on the count of images, so it does not matter how they are cut into calls.
        """
        chosen = (rule or self.settings).applied_to(self.bundle.manifest.rule)
        parts = []
        while len(features):
            room = max(1, self._method.period(self.settings) - len(self._pending)) if self._method else 256
            parts.append(self._answer(Batch(features[:room].astype(np.float32)), chosen))
            self._learn(features[:room])
            features = features[room:]
        return Answers.join(parts)

    def _answer(self, batch: Batch, rule: Rule) -> Answers:
        frozen = self.bundle.judge(batch.features, rule)
        verdict = self._method.predict(batch, frozen, self.settings) if self._method and self._updates else frozen
        self._recent.add(entropy=entropy(verdict.probabilities), head_weights=verdict.weights)
        start, self.images = self.images, self.images + len(batch.features)
        return Answers(
            positions=np.arange(start, self.images),
            probabilities=verdict.probabilities,
            adapted=np.full(len(batch.features), verdict is not frozen),
            adapted_labels=verdict.probabilities.argmax(1),
            frozen_labels=frozen.probabilities.argmax(1),
            head_labels=verdict.head_probabilities.argmax(2),
            head_entropies=entropy(verdict.head_probabilities),
            scores=verdict.scores,
            weights=verdict.weights,
        )

    def _learn(self, features: Array) -> None:
        if not self._method:
            return
        self._pending = np.concatenate([self._pending, features.astype(np.float16)])
        if len(self._pending) >= self._method.period(self.settings):
            self._method.learn(Batch(self._pending.astype(np.float32)), self.settings)
            self._pending = self._pending[:0].copy()
            self._updates += 1

    def vitals(self) -> Vitals:
        return Vitals.model_validate({"images": self.images, "updates": self._updates, **self._recent.means()})

    def state(self) -> Tensors:
        return {
            "images": np.array(self.images),
            "updates": np.array(self._updates),
            "pending": self._pending,
            **nest("recent", self._recent.sums),
            **nest("method", self._method.state() if self._method else {}),
        }

    def restore(self, state: Tensors) -> None:
        """Takes up the state of a stream with the same bundle and settings."""
        self.images, self._updates = int(state["images"]), int(state["updates"])
        self._pending = state["pending"]
        self._recent = RecentMeans(unnest("recent", state))
        if self._method:
            self._method.restore(unnest("method", state))
