"""A stream's answers as arrays, and their wording as predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..classifier.bundle import Manifest
from ..rows import Rows
from ..schemas.prediction import Detail, HeadOpinion, Prediction
from .triage.triage import REASONS

KEPT_PROBABILITIES = 20  # of a past prediction


@dataclass(frozen=True)
class Answers(Rows):
    positions: Array  # [N]: each image's place in its stream
    probabilities: Array  # [N, C]: what the caller is told
    entropies: Array  # [N]: of those
    adapted: Array  # [N]: whether that came from learning
    adapted_labels: Array  # [N]: the method's answer, told or not
    frozen_labels: Array  # [N]
    vouched: Array  # [N]: a guess, with no label, at whether the method's answer is right
    novelty: Array  # [N]
    reasons: Array  # [N]: for review, as places in `REASONS`
    head_labels: Array  # [N, H]
    head_entropies: Array  # [N, H]
    scores: Array  # [N, H]
    weights: Array  # [N, H]

    def worded(
        self, manifest: Manifest, ids: Sequence[str], refs: Sequence[str | None], detail: Detail, recorded: bool
    ) -> list[Prediction]:
        classes = manifest.classes
        entropies, novelty, reasons = self.entropies.tolist(), self.novelty.tolist(), self.reasons.tolist()
        return [
            Prediction(
                id=ids[i],
                ref=refs[i],
                label=next(iter(chances)),
                confidence=next(iter(chances.values())),
                entropy=entropies[i],
                probabilities=chances,
                frozen_label=classes[self.frozen_labels[i]],
                adapted=bool(self.adapted[i]),
                recorded=recorded,
                novelty=novelty[i],
                review=bool(reasons[i]),
                review_reason=REASONS[reasons[i]],
                heads=self._opinions(i, manifest) if detail.explain else None,
            )
            for i, chances in enumerate(self.likeliest(classes, detail.top_k))
        ]

    def likeliest(self, classes: list[str], count: int | None) -> list[dict[str, float]]:
        rankings = np.argsort(-self.probabilities, axis=1, kind="stable")[:, :count].tolist()
        return [
            {classes[c]: chances[c] for c in ranking}
            for ranking, chances in zip(rankings, self.probabilities.tolist(), strict=True)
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
