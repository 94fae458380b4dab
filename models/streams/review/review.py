"""What a stream keeps of its rounds of review, and of the labels that have come."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from ...arrays import Array, Tensors, nest, unnest
from ...classifier.sources import Sources
from ...schemas.evidence import Evidence, Interval, Purpose
from ...schemas.stats import Basis
from ..labels import NO_LABEL, RECENT, Labelled, LabelledExamples, Outcomes
from .evidence import accuracy_of, evidence_of
from .measure import MAX_DRAWS, Draws, catching_up, draw
from .pool import HORIZON, NOBODY, PastImages, Pool, in_pool
from .teach import most_instructive

MAX_REVIEWED = 1024
UNASKED, TO_MEASURE, TO_TEACH, TO_COMPARE = range(4)
# Of a blend's first n images, this many times √n teach. The first labels teach most, and measuring takes many.
BLEND = 3.0


@dataclass(frozen=True)
class Reviewed(LabelledExamples):
    """Images that have been asked for, or labelled, or both."""

    asked: Array  # [N]: what for, or `UNASKED`

    @classmethod
    def among(cls, examples: LabelledExamples, asked: Array) -> Self:
        return cls(examples.positions, examples.labels, examples.features.astype(np.float16), asked)


class Review:
    def __init__(self, sources: Sources, start: int, labelled: LabelledExamples) -> None:
        """Of the images from the position `start`."""
        self._sources, self._start = sources, start
        self._reviewed = Reviewed.among(labelled, np.full(len(labelled), UNASKED))
        self._draws = Draws.declared(Outcomes.none())
        self._blended = 0  # images that blends have asked for
        self._evened_to = 0  # the position before which all images have had the same chance
        self._evidence: Evidence | None = None

    def candidates(self, images: int) -> Array:
        positions = np.arange(max(self._start, images - HORIZON), images)
        return positions[in_pool(positions, len(positions))]

    def may_ask_for(self, positions: Array) -> Array:
        """Which of the latest images can ever be candidates."""
        return in_pool(positions, int(positions[-1]) + 1 - self._start)

    def ask(
        self,
        images: PastImages,
        probabilities: Array,
        count: int,
        purpose: Purpose | None,
        calibrating_from: int | None,
        random: Generator,
    ) -> Array:
        """The positions of up to `count` of the candidates, whose probabilities [N, C] are today's.

        A stream that is `calibrating_from` a position measures only the images since, and all of them alike.
        """
        pool = Pool(self._sources, images, self._reviewed)
        to_measure = {"teach": 0, "measure": count, None: count - self._to_teach(count)}[purpose]
        measuring = self._measure(pool, to_measure, calibrating_from, random) if to_measure else []
        covered = np.isin(images.positions, [*self.labelled.positions, *images.positions[measuring]])
        teaching = most_instructive(pool, probabilities, covered, (count - len(measuring)) * (purpose != "measure"))
        new, purposes = images.take(np.array(teaching + measuring, int)), [TO_TEACH] * len(teaching)
        examples = LabelledExamples(new.positions, np.full(len(new), NO_LABEL), new.features)
        self._keep(Reviewed.among(examples, np.array(purposes + [TO_MEASURE] * len(measuring), int)))
        self._blended += len(new) * (purpose is None)
        return new.positions

    def ask_at_random(self, images: PastImages, count: int, random: Generator) -> Array:
        """To compare the stream with another, among those of the images that are still open."""
        pool, rows = Pool(self._sources, images, self._reviewed), list[int]()
        for row in random.permutation(np.flatnonzero(images.positions >= self._start)):
            if len(rows) < count and pool.open[row]:
                pool.ask(row)
                rows.append(row)
        new = images.take(np.array(rows, int))
        examples = LabelledExamples(new.positions, np.full(len(new), NO_LABEL), new.features)
        self._keep(Reviewed.among(examples, np.full(len(new), TO_COMPARE)))
        return new.positions

    def _to_teach(self, count: int) -> int:
        before, after = (min(n, round(BLEND * n**0.5)) for n in (self._blended, self._blended + count))
        return after - before

    def _measure(self, pool: Pool, count: int, calibrating_from: int | None, random: Generator) -> list[int]:
        positions = pool.images.positions
        if not (wanted := positions >= (calibrating_from or 0)).any():
            return []
        drawn = self._draws.positions[self._draws.positions >= positions[wanted].min()]
        shares = np.zeros(len(positions))
        shares[wanted], even = catching_up(positions[wanted] >= self._evened_to, drawn >= self._evened_to, count)
        to_teach = self._reviewed.positions[self._reviewed.asked >= TO_TEACH]
        asked, draws = draw(pool, shares, count, calibrating_from is None, to_teach, random)
        if even and asked:
            self._evened_to = int(positions.max()) + 1
        self._draws = Draws.join(self._draws, draws.labelled_by(self._reviewed)).take(slice(-MAX_DRAWS, None))
        self._evidence = None
        return asked

    def add_labels(self, outcomes: Outcomes, features: Array, declared: bool) -> None:
        """Each image comes once. Those that are `declared` a random sample, or complete, become draws."""
        asked = self.note_labelled(LabelledExamples(outcomes.positions, outcomes.labels, features))
        declared &= bool((asked == UNASKED).any())  # a round of review is no random sample, whatever the user says
        ended = outcomes.positions[(outcomes.labels == NO_LABEL) | declared]
        self._draws = self._draws.take((self._draws.gates != NOBODY) | ~np.isin(self._draws.positions, ended))
        if declared:
            new = Draws.declared(outcomes.take(outcomes.labels != NO_LABEL))
            self._draws = Draws.join(self._draws, new).take(slice(-MAX_DRAWS, None))
        self._draws, self._evidence = self._draws.labelled_by(outcomes), None

    def note_labelled(self, new: LabelledExamples) -> Array:
        """Returns what each was asked for."""
        asked = Labelled(self._reviewed.positions, self._reviewed.asked).of(new.positions, 0 * new.labels)
        self._keep(Reviewed.among(new, asked))
        return asked

    def _keep(self, new: Reviewed) -> None:
        both = Reviewed.join(self._reviewed, new).latest()
        both = both.take((both.asked != UNASKED) | (both.labels != NO_LABEL))
        if len(both) > MAX_REVIEWED:  # no image that it forgets may be a candidate again
            self._start = max(self._start, int(np.sort(both.positions)[-MAX_REVIEWED]))
            both = both.take(both.positions >= self._start)
        self._reviewed = both

    def features_at(self, positions: Array) -> tuple[Array, Array]:
        """Which of these images it still has [N], and their features."""
        kept = np.isin(positions, self._reviewed.positions)
        return kept, self._reviewed.features[self._reviewed.rows_of(positions[kept])].astype(np.float32)

    @property
    def compared(self) -> Array:
        """These positions were chosen because a rival answers them otherwise, so they say nothing of the stream."""
        return self._reviewed.positions[self._reviewed.asked == TO_COMPARE]

    @property
    def labelled_positions(self) -> Array:
        return self._reviewed.positions[self._reviewed.labels != NO_LABEL]

    @property
    def labelled(self) -> LabelledExamples:
        own = self._reviewed.take(self._reviewed.labels != NO_LABEL)
        return LabelledExamples(own.positions, own.labels, own.features)

    def draws_since(self, position: int) -> Draws:
        """Those that count."""
        draws = self._draws.counted
        return draws.take(draws.positions >= position)

    @property
    def evidence(self) -> Evidence:
        self._evidence = self._evidence or evidence_of(self._draws.counted)
        return self._evidence

    def latest_accuracy(self, outcomes: Outcomes, frozen: bool, enough: int) -> tuple[Interval, Basis] | None:
        """By the latest draws. Volunteered labels stand in for want of `enough`, or if later ones refute them."""

        def accuracy(draws: Draws) -> Interval | None:
            if len(np.unique((draws := draws.take(slice(-RECENT, None))).positions)) < enough:
                return None
            return accuracy_of(draws, draws.frozen if frozen else draws.adapted)

        sample = self._draws.counted
        volunteered = Draws.declared(outcomes.without(self._reviewed.positions[self._reviewed.asked != UNASKED]))
        if not (measured := accuracy(sample)):
            return (told, "volunteered") if (told := accuracy(volunteered)) else None
        later = accuracy(volunteered.take(volunteered.positions > sample.positions.max()))
        return (later, "volunteered") if later and later.high < measured.low else (measured, "sample")

    @property
    def nbytes(self) -> int:
        return self._reviewed.nbytes + self._draws.nbytes

    def state(self) -> Tensors:
        counts = {"counts": np.array([self._start, self._blended, self._evened_to])}
        return counts | nest("reviewed", self._reviewed.columns()) | nest("draws", self._draws.columns())

    def restore(self, state: Tensors) -> None:
        self._start, self._blended, self._evened_to = state["counts"].tolist()
        self._reviewed, self._draws = Reviewed(**unnest("reviewed", state)), Draws(**unnest("draws", state))
        self._evidence = None
