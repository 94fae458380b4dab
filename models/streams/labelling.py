"""From labels as users send them, by class name, to a stream's scorecard and its learning."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.random import default_rng

from ..arrays import Array
from ..classifier.bundle import Manifest
from ..schemas.reports import Label, Labelling, LabelStatus, ReviewRequest
from .labels import NO_LABEL, LabelledExamples, Outcomes
from .review.pool import PastImages
from .scorecard import Scorecard
from .stream import Stream

MAX_NEW_CLASSES = 100  # of one stream
_WARNED_OF = ("contradicting_labels", "contradicted_mix")


@dataclass
class PastAnswer:
    """What labels and review need of a prediction."""

    id: str
    model: str  # the bundle's fingerprint
    position: int
    adapted_label: str
    frozen_label: str
    features: bytes  # fp16
    true_label: str | None = None
    refused: bool = False  # its latest label named no class
    candidate: str | None = None  # the fingerprint of a shadow candidate that answered too


@dataclass(frozen=True)
class LabelEvent:
    """Labels as a store keeps them. A live stream takes them in this form too, so that a replay cannot differ."""

    detail: dict[str, Any]
    features: bytes  # repeated here, so that a replay needs no older row

    @classmethod
    def of(cls, manifest: Manifest, answers: Sequence[PastAnswer], declared: bool) -> Self:
        images = past_images(manifest, answers)
        columns = {name: getattr(images, name).tolist() for name in ("positions", "adapted", "frozen")}
        return cls(columns | {"labels": _labels(manifest, answers), "declared": declared}, images.features.tobytes())

    @classmethod
    def inherited(cls, manifest: Manifest, answers: Sequence[PastAnswer]) -> Self:
        detail = {"positions": [answer.position for answer in answers], "labels": _labels(manifest, answers)}
        return cls(detail, b"".join(answer.features for answer in answers))

    def apply(self, stream: Stream) -> Array:
        positions, labels = (np.array(self.detail[name]) for name in ("positions", "labels"))
        features = np.frombuffer(self.features, "<f2").reshape(len(labels), -1)
        if "adapted" not in self.detail:
            return stream.add_inherited(LabelledExamples(positions, labels, features))
        outcomes = Outcomes(positions, labels, np.array(self.detail["adapted"]), np.array(self.detail["frozen"]))
        return stream.add_labels(outcomes, features, self.detail.get("declared", False))


def _labels(manifest: Manifest, answers: Sequence[PastAnswer]) -> list[int]:
    numbers = {None: NO_LABEL} | {name: c for c, name in enumerate(manifest.classes)}
    return [numbers.get(answer.true_label, len(manifest.classes)) for answer in answers]


def past_images(manifest: Manifest, answers: Sequence[PastAnswer]) -> PastImages:
    numbers = {name: c for c, name in enumerate(manifest.classes)}
    return PastImages(
        positions=np.array([answer.position for answer in answers]),
        adapted=np.array([numbers[answer.adapted_label] for answer in answers]),
        frozen=np.array([numbers[answer.frozen_label] for answer in answers]),
        features=np.stack([np.frombuffer(answer.features, "<f2") for answer in answers]),
    )


def choose(stream: Stream, candidates: Sequence[PastAnswer], request: ReviewRequest) -> list[str]:
    """The ids of the predictions to label."""
    if not candidates:
        return []
    images, ids = past_images(stream.bundle.manifest, candidates), {a.position: a.id for a in candidates}
    return [ids[position] for position in stream.review(images, request.count, request.purpose, default_rng())]


def choose_at_random(stream: Stream, candidates: Sequence[PastAnswer], count: int) -> list[PastAnswer]:
    if not (candidates and count):
        return []
    images, at = past_images(stream.bundle.manifest, candidates), {a.position: a for a in candidates}
    return [at[position] for position in stream.review_at_random(images, count, default_rng())]


def give_labels(
    stream: Stream,
    scorecard: Scorecard,
    labels: Sequence[tuple[PastAnswer, Label]],
    how: Labelling,
    classes_of: Mapping[str, Collection[str]],
) -> tuple[list[LabelStatus], list[LabelEvent]]:
    """Changes the answers too. `classes_of` has every bundle that gave one of them."""
    statuses = [
        _withdraw(scorecard, answer, label)
        if how.withdraw
        else _enter(scorecard, answer, label, _classes_for(answer, stream, classes_of))
        for answer, label in labels
    ]
    changed = [i for i, status in enumerate(statuses) if status in ("recorded", "withdrawn")]
    taught, events = teach(stream, [labels[i][0] for i in changed], declared=how.sample is not None)
    for i in np.array(changed, int)[taught]:
        statuses[i] = "applied"
    return statuses, events


def teach(stream: Stream, answers: Sequence[PastAnswer], declared: bool = False) -> tuple[Array, list[LabelEvent]]:
    """Gives it the answers' true labels, and says which [N] it learnt from."""
    manifest, taught, events = stream.bundle.manifest, np.zeros(len(answers), bool), []
    inherited = np.array([stream.inherits(answer.model, answer.position) for answer in answers], bool)
    own = np.array([answer.model == manifest.fingerprint for answer in answers], bool) & ~inherited
    for rows, event_of in ((inherited, LabelEvent.inherited), (own, partial(LabelEvent.of, declared=declared))):
        if rows.any():
            events.append(event_of(manifest, list(compress(answers, rows))))
            taught[rows] = events[-1].apply(stream)
    return taught, events


def changed_since(stream: Stream, answers: Sequence[PastAnswer]) -> list[PastAnswer]:
    """Those of its labelled images whose labels have been corrected or withdrawn without its hearing of it."""
    answers = [answer for answer in answers if stream.learns_from(answer.model, answer.position)]
    now = np.array(_labels(stream.bundle.manifest, answers), int)
    known = stream.labelled.of(np.array([answer.position for answer in answers], int), otherwise=now)
    return list(compress(answers, known != now))


def warnings_of(stream: Stream) -> list[str]:
    return [reason.message for reason in stream.stats().status.reasons if reason.code in _WARNED_OF]


def _classes_for(
    answer: PastAnswer, stream: Stream, classes_of: Mapping[str, Collection[str]]
) -> list[Collection[str]]:
    """Its own bundle's, then its shadow's, and those of a bundle that has inherited it."""
    heir = stream.bundle.manifest.fingerprint if stream.inherits(answer.model, answer.position) else None
    return [classes_of[bundle] for bundle in (answer.model, answer.candidate, heir) if bundle]


def _enter(scorecard: Scorecard, answer: PastAnswer, label: Label, classes: list[Collection[str]]) -> LabelStatus:
    name = label.true_label
    if any(name in own for own in classes) or (label.new_class and _has_room(scorecard, name, classes[0])):
        _mark(scorecard, answer, name, refused=False)
        return "recorded"
    _mark(scorecard, answer, answer.true_label, refused=True)
    return "unknown_class"


def _has_room(scorecard: Scorecard, name: str, classes: Collection[str]) -> bool:
    return name in scorecard.classes or len(scorecard.classes.keys() - set(classes)) < MAX_NEW_CLASSES


def _withdraw(scorecard: Scorecard, answer: PastAnswer, label: Label) -> LabelStatus:
    """Only the label that is named, so that withdrawing an upload spares what has been corrected since."""
    if answer.true_label not in (None, label.true_label):
        _mark(scorecard, answer, answer.true_label, refused=False)
        return "other_label"
    _mark(scorecard, answer, None, refused=False)
    return "withdrawn"


def _mark(scorecard: Scorecard, answer: PastAnswer, truth: str | None, refused: bool) -> None:
    scorecard.count(truth, answer.adapted_label, answer.frozen_label, replacing=answer.true_label)
    scorecard.refused += refused - answer.refused
    answer.true_label, answer.refused = truth, refused
