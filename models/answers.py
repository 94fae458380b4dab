"""A stream's answers as arrays, and their wording as predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from .arrays import Array, entropy
from .bundle import Manifest
from .prediction import Detail, HeadOpinion, Prediction


@dataclass(frozen=True)
class Answers:
    positions: Array  # [N]: each image's place in its stream
    probabilities: Array  # [N, C]: what the caller is told
    adapted: Array  # [N]: whether that came from learning
    adapted_labels: Array  # [N]: the method's answer, told or not
    frozen_labels: Array  # [N]
    head_labels: Array  # [N, H]
    head_entropies: Array  # [N, H]
    scores: Array  # [N, H]
    weights: Array  # [N, H]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def worded(
        self, manifest: Manifest, ids: Sequence[str], refs: Sequence[str | None], detail: Detail
    ) -> list[Prediction]:
        classes = manifest.classes
        rankings = np.argsort(-self.probabilities, axis=1, kind="stable")[:, : detail.top_k]
        chances = np.take_along_axis(self.probabilities, rankings, axis=1).tolist()
        entropies = entropy(self.probabilities).tolist()
        return [
            Prediction(
                id=ids[i],
                ref=refs[i],
                label=classes[ranking[0]],
                confidence=chances[i][0],
                entropy=entropies[i],
                probabilities={classes[c]: chance for c, chance in zip(ranking, chances[i], strict=True)},
                frozen_label=classes[self.frozen_labels[i]],
                adapted=bool(self.adapted[i]),
                heads=self._opinions(i, manifest) if detail.explain else None,
            )
            for i, ranking in enumerate(rankings.tolist())
        ]

    def _opinions(self, i: int, manifest: Manifest) -> list[HeadOpinion]:
        return [
            HeadOpinion(
                domain=domain,
                label=manifest.classes[self.head_labels[i, h]],
                entropy=self.head_entropies[i, h],
                score=self.scores[i, h],
                weight=self.weights[i, h],
            )
            for h, domain in enumerate(manifest.heads)
        ]
