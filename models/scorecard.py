"""What a stream's labels say of its answers."""

from pydantic import BaseModel


class Measures(BaseModel):
    labels: int = 0
    accuracy: float | None = None
    frozen_accuracy: float | None = None


class Counts(BaseModel):
    """Of one class, among the labelled images."""

    labelled: int = 0
    found: int = 0
    frozen_found: int = 0


class Scorecard(BaseModel):
    """Kept by class name, so that it outlasts resets and bundles."""

    classes: dict[str, Counts] = {}

    def count(self, truth: str, adapted: str, frozen: str, replacing: str | None) -> None:
        """Counts an image's label, in place of the one that it had."""
        if replacing is not None:
            self._add(-1, replacing, adapted, frozen)
        self._add(1, truth, adapted, frozen)

    def _add(self, sign: int, truth: str, adapted: str, frozen: str) -> None:
        counts = self.classes.setdefault(truth, Counts())
        counts.labelled += sign
        counts.found += sign * (adapted == truth)
        counts.frozen_found += sign * (frozen == truth)

    def measures(self) -> Measures:
        counts = list(self.classes.values())
        if not (labels := sum(c.labelled for c in counts)):
            return Measures()
        return Measures(
            labels=labels,
            accuracy=sum(c.found for c in counts) / labels,
            frozen_accuracy=sum(c.frozen_found for c in counts) / labels,
        )
