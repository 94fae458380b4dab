"""Pseudo-label learning that cannot drift: what is learnt is a function of a window and the labels alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array, Tensors, nest, one_hot, unnest
from ..bundle import Bundle
from ..heads import Verdict
from ..lessons import Lessons
from ..rows import Rows
from ..sources import Sources
from ..stream_settings import StreamSettings
from .contract import Answered, Question
from .correction import Correction
from .discriminant import fit_discriminant
from .runs import follow_runs, pull_of

PERIOD = 32
WINDOW = 1024
TOP_CLASSES = 10
# Two batches are from different scenes if their shifts differ by this much, and by this share of their sizes.
SCENE_DISTANCE, SCENE_SHARE = 10.0, 0.6


@dataclass(frozen=True)
class Window(Rows):
    projected: Array  # [N, P], fp16
    top_classes: Array  # [N, 10]: with many classes, only the frozen model's likeliest are kept
    top_chances: Array  # [N, 10]

    @classmethod
    def of(cls, batch: Answered) -> Self:
        top = np.argsort(-batch.frozen, axis=1, kind="stable")[:, :TOP_CLASSES]
        return cls(batch.inputs, top.astype(np.int32), np.take_along_axis(batch.frozen, top, axis=1))

    def frozen(self, classes: int) -> Array:
        rest = (1 - self.top_chances.sum(1, keepdims=True)).clip(0) / max(1, classes - TOP_CLASSES)
        probabilities = np.repeat(rest, classes, axis=1)
        np.put_along_axis(probabilities, self.top_classes, self.top_chances, axis=1)
        return probabilities


class Fit:
    """The classifier that a window and some labelled images give. One of the two may be missing."""

    def __init__(self, bundle: Bundle, settings: StreamSettings, window: Window | None, lessons: Lessons) -> None:
        sources, classes = bundle.sources, len(bundle.manifest.classes)
        self.pull = 0.0
        self._before = self._discriminant = self._after = None

        z = lessons.features.astype(np.float32)
        taught_x, truths = sources.project(z), one_hot(lessons.labels, classes)
        if len(lessons):
            taught_frozen = bundle.judge(z, settings.applied_to(bundle.manifest.rule)).probabilities
            # Labels mend the frozen answers first, so that they count even where nothing has shifted.
            self._before = Correction(taught_x, taught_frozen, taught_frozen, truths)
        if window is None:
            return
        x, frozen = window.projected.astype(np.float32), window.frozen(classes)
        self.pull = pull_of(frozen)
        scene = _same_scene(sources, x, frozen)
        x, frozen = x[scene], frozen[scene]
        if self._before:
            frozen = self._before(x, frozen, frozen)
        self._discriminant = fit_discriminant(sources, x, frozen, taught_x, truths, self.pull > 0)
        if self._before:  # and then the errors that are left
            self._after = Correction(taught_x, taught_frozen, self(taught_x, taught_frozen), truths)

    def __call__(self, x: Array, frozen: Array) -> Array:
        probabilities = self._before(x, frozen, frozen) if self._before else frozen
        if self._discriminant:
            probabilities = self._discriminant(x, probabilities)
        return self._after(x, frozen, probabilities) if self._after else probabilities


def _same_scene(sources: Sources, x: Array, frozen: Array) -> Array:
    """Which images came in batches that are shifted as the latest is. After a move, the rest would mislead."""
    batches = len(x) // PERIOD
    shifts = x.reshape(batches, PERIOD, -1).mean(1) - frozen.reshape(batches, PERIOD, -1).mean(1) @ sources.means
    chance = sources.noise / PERIOD
    sizes = sources.size(shifts) - chance
    apart = sources.size(shifts - shifts[-1]) - 2 * chance
    return np.repeat(apart <= np.maximum(SCENE_DISTANCE, SCENE_SHARE * (sizes + sizes[-1])), PERIOD)


class Refit:
    period = PERIOD

    def __init__(self, bundle: Bundle, settings: StreamSettings, lessons: Lessons) -> None:
        self._bundle, self._settings, self._lessons = bundle, settings, lessons
        self._fit: Fit | None = None  # made when next needed, and never stored
        self._window: Window | None = None
        self._previous = np.zeros(len(bundle.manifest.classes), np.float32)

    @property
    def nbytes(self) -> int:
        # The fit holds the window and the lessons again, in fp32.
        window = self._window.nbytes if self._window else 0
        return 3 * window + 2 * self._lessons.nbytes + self._bundle.sources.means.nbytes

    def inputs(self, question: Question) -> Array:
        # Clipped, since an image unlike all the sources must not overflow.
        return question.projected.clip(-1e3, 1e3).astype(np.float16)

    def predict(self, question: Question) -> Verdict:
        if self._window is None and not len(self._lessons):
            return question.frozen
        self._fit = self._fit or Fit(self._bundle, self._settings, self._window, self._lessons)
        probabilities = self._fit(self.inputs(question).astype(np.float32), question.frozen.probabilities)
        if self._settings.mode != "pinned":  # pinned, an image gets the same answer whatever came before it
            if self._settings.runs and self._fit.pull:
                probabilities = follow_runs(probabilities, self._previous, self._fit.pull)
            self._previous = probabilities[-1].copy()
        return replace(question.frozen, probabilities=probabilities)

    def learn(self, batch: Answered) -> None:
        self._window = Window.join(self._window, Window.of(batch)).take(slice(-WINDOW, None))
        self._fit = None

    def update(self, settings: StreamSettings, lessons: Lessons) -> None:
        self._settings, self._lessons = settings, lessons
        self._fit = None

    def state(self) -> Tensors:
        return {"previous": self._previous, **nest("window", self._window.columns() if self._window else {})}

    def restore(self, state: Tensors) -> None:
        self._previous = state["previous"]
        self._window = Window(**columns) if (columns := unnest("window", state)) else None
        self._fit = None
