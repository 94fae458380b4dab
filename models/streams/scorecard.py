"""What a stream's labels say of its answers."""

from statistics import fmean

from pydantic import BaseModel

from ..schemas.measures import ClassMeasures, Measures


class Counts(BaseModel):
    """Of one class, among the labelled images."""

    labelled: int = 0
    answered: int = 0
    found: int = 0
    frozen_answered: int = 0
    frozen_found: int = 0

    def measures(self) -> ClassMeasures:
        return ClassMeasures(
            labels=self.labelled,
            recall=_share(self.found, self.labelled),
            precision=_share(self.found, self.answered),
            frozen_recall=_share(self.frozen_found, self.labelled),
            frozen_precision=_share(self.frozen_found, self.frozen_answered),
        )


class Scorecard(BaseModel):
    """Kept by class name, so that it outlasts resets and bundles."""

    classes: dict[str, Counts] = {}
    refused: int = 0

    def count(self, truth: str | None, adapted: str, frozen: str, replacing: str | None) -> None:
        """Counts an image's label, in place of the one that it had."""
        if replacing is not None:
            self._add(-1, replacing, adapted, frozen)
        if truth is not None:
            self._add(1, truth, adapted, frozen)

    def _add(self, sign: int, truth: str, adapted: str, frozen: str) -> None:
        self.classes.setdefault(adapted, Counts()).answered += sign
        self.classes.setdefault(frozen, Counts()).frozen_answered += sign
        counts = self.classes.setdefault(truth, Counts())
        counts.labelled += sign
        counts.found += sign * (adapted == truth)
        counts.frozen_found += sign * (frozen == truth)
        if not (counts.labelled or counts.answered or counts.frozen_answered):  # as when a new class is withdrawn
            del self.classes[truth]

    def measures(self) -> Measures:
        if not (seen := [counts for counts in self.classes.values() if counts.labelled]):
            return Measures(refused_labels=self.refused)
        labels = sum(counts.labelled for counts in seen)
        return Measures(
            labels=labels,
            refused_labels=self.refused,
            accuracy=sum(counts.found for counts in seen) / labels,
            frozen_accuracy=sum(counts.frozen_found for counts in seen) / labels,
            balanced_accuracy=fmean(counts.found / counts.labelled for counts in seen),
            frozen_balanced_accuracy=fmean(counts.frozen_found / counts.labelled for counts in seen),
            classes={name: counts.measures() for name, counts in sorted(self.classes.items())},
        )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
