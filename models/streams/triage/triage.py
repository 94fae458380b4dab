"""Gives each answer its novelty, and a reason if it should go to a person."""

from collections.abc import Callable
from typing import get_args

import numpy as np

from ...arrays import Array, Tensors, nest, unnest
from ...classifier.bundle import Bundle
from ...schemas.prediction import ReviewReason
from ..review.review import Review
from .novelty import NOVEL, LookAlikes, class_distances, novelty_of
from .site import MEMORY, Place, Site
from .threshold import NEVER

REASONS: tuple[ReviewReason | None, ...] = (None, *get_args(ReviewReason))  # answers hold places in this


class Triage:
    def __init__(self, bundle: Bundle, review: Review, start: int) -> None:
        self._bundle, self._review = bundle, review
        self.site = Site(bundle.sources, start)
        self._held: Place | None = None  # while the stream is pinned
        self._threshold: float | None = None  # worked out when next needed, as are the look-alikes
        self._look_alikes: tuple[LookAlikes | None] | None = None

    def reconsider(self, pinned: bool) -> None:
        """After a change of settings, labels or site."""
        self._held = (self._held or self.site.place) if pinned else None
        self._threshold = self._look_alikes = None

    def novelty(self, x: Array, alone: bool) -> tuple[Array, Array]:
        """[N], and the distances that `moved` takes. Images that are `alone` belong to no site."""
        bundle, site = self._bundle, self.site
        distances = class_distances(bundle, site.place, x)
        place = Place.nowhere(bundle.sources) if alone else self._held or site.place
        own = distances if place is site.place else class_distances(bundle, place, x)
        novelty = novelty_of(bundle, place, site.steady or bool(self._held), own)
        if not alone:
            self._look_alikes = self._look_alikes or (LookAlikes.of(bundle, place.shift, self._review.labelled),)
            if look_alikes := self._look_alikes[0]:
                novelty = np.maximum(novelty, look_alikes(x - place.shift))
        return novelty, distances

    def moved(self, x: Array, frozen: Array, distances: Array, blank: Array, end: int) -> bool:
        """Shows the site some images, and says whether it is now a new one."""
        start = self.site.start
        if self.site.observe(x, frozen, distances, blank, end):
            self._look_alikes = None
            if self.site.place.blocks % MEMORY == 0:  # the method has gone on learning
                self._threshold = None
        return self.site.start != start

    def threshold(self, calibrate: Callable[[], float]) -> float:
        if not self.site.steady:
            return NEVER
        if self._threshold is None:
            self._threshold = calibrate()
        return self._threshold

    def state(self) -> Tensors:
        known = {} if self._threshold is None else {"threshold": np.array(self._threshold)}
        return known | nest("site", self.site.state()) | nest("held", vars(self._held) if self._held else {})

    def restore(self, state: Tensors) -> None:
        self.site.restore(unnest("site", state))
        self._held = Place(**held) if (held := unnest("held", state)) else None
        self._threshold = float(state["threshold"]) if "threshold" in state else None
        self._look_alikes = None


def reasons_for(blank: Array, novelty: Array, confidences: Array, threshold: float) -> Array:
    """Places [N] in `REASONS`. A later one overrules an earlier."""
    doubt = REASONS.index("uncalibrated" if threshold == NEVER else "uncertain")
    reasons = doubt * ((confidences < threshold) | (threshold == NEVER))
    reasons[novelty >= NOVEL] = REASONS.index("novel")
    reasons[blank] = REASONS.index("blank")
    return reasons
