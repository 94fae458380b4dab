"""A stream in memory, whose every operation yields what the store must write."""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from ...models.arrays import serialise
from ...models.classifier.bundle import Bundle
from ...models.errors import AcclimateError
from ...models.images.thumbnails import thumbnail
from ...models.schemas.identity import UNNAMED, StreamKey
from ...models.schemas.prediction import Prediction
from ...models.schemas.reports import Label, Labelling, LabelStatus, ReviewRequest
from ...models.schemas.rule import RuleChange
from ...models.schemas.stream_settings import StreamSettings
from ...models.streams.answers import KEPT_PROBABILITIES, Answers
from ...models.streams.labelling import PastAnswer, choose, give_labels, warnings_of
from ...models.streams.scorecard import Scorecard
from ...models.streams.status import Pulse
from ...models.streams.stream import Stream
from ...models.upgrade.stream_v2 import StreamV2
from ..metrics.streams import MetricsSnapshot
from ..store.schema import indexed
from ..store.streams import Claim, Entry, History, Record, Stored
from .replay import FROZEN, replayed
from .uploads import Encoded

SNAPSHOT_EVERY = 1024  # events: the most that a recovery replays
STATS_EVERY, STATS_SECONDS = 16, 10  # images, or seconds, after which a stream's stats are worked out again
OVERHEAD_BYTES = 8192  # of the Python objects around the state
ROW_BYTES = 400  # of a stored prediction's numbers and index entries

_PREDICTIONS = TypeAdapter(list[Prediction])


class Session:
    """Not thread-safe: the stream's queue lets one operation at it at a time."""

    snapshot: MetricsSnapshot

    def __init__(self, key: StreamKey, stored: Stored, stream: Stream, unsaved: int) -> None:
        self.key, self.claim, self.stream = key, stored.claim, stream
        self.scorecard = Scorecard(**stored.scorecard)
        self._measures = self.scorecard.measures()
        self.out_of_step = False  # with the store, after a failure: it must be loaded again
        self._entry = Entry(stored.events)
        self._unsaved = unsaved  # images, labels and changes since the snapshot
        self._must_save = False
        self._pulse = Pulse(**stored.stats.get("pulse", {}))
        self._take_stock()

    @classmethod
    def recovered(cls, key: StreamKey, bundle: Bundle, stored: Stored, history: History, device: str) -> Self:
        history.check_whole(stored.events)
        stream = replayed(bundle, history, device)
        session = cls(key, stored, stream, len(history.since))
        if isinstance(stream, StreamV2):  # saved with its next event, so that no history mixes two formats
            session.stream, session._must_save = stream.upgraded(), True
        session.configure(stored.settings)  # it may be new, or have been changed under another bundle
        return session

    @classmethod
    def afresh(cls, key: StreamKey, bundle: Bundle, stored: Stored, settings: Record, device: str) -> Self:
        """In place of a stream that cannot be recovered. Its counts and its measured accuracy stay."""
        images = stored.stats.get("images", 0)
        session = cls(key, stored, Stream(bundle, StreamSettings.parse(settings), device, images), 0)
        session._entry.stream["settings"] = session.stream.settings.model_dump(mode="json")
        session.reset()
        return session

    def predict(self, images: Encoded, thumbnails: bool) -> list[Prediction]:
        manifest = self.stream.bundle.manifest
        answers, predictions = _answered(self.key, self.stream, images, recorded=True)
        likeliest = answers.likeliest(manifest.classes, KEPT_PROBABILITIES)
        for i, prediction in enumerate(predictions):
            row = prediction.model_dump(exclude={"heads", "probabilities", "recorded", "review"}) | self._stamp()
            row["probabilities"] = likeliest[i]
            row["adapted_label"] = manifest.classes[answers.adapted_labels[i]]
            row["position"] = int(answers.positions[i])
            row["features"] = images.features[i].astype("<f2").tobytes()
            row["ref_hash"] = indexed(prediction.ref)
            row |= dict.fromkeys(["retry_hash", "request_digest", "reply"])
            if images.request.retry_key and i == 0:
                row["retry_hash"], row["request_digest"] = indexed(images.request.retry_key), images.digest()
                row["reply"] = _PREDICTIONS.dump_json(predictions)
            row["size"] = _size(row)
            self._entry.predictions.append(row)
        if thumbnails and self.key.name != UNNAMED:
            for i in np.flatnonzero(self.stream.worth_reviewing(answers)).tolist():
                jpeg = thumbnail(images.pixels[i])
                self._entry.thumbnails.append({"id": predictions[i].id, "jpeg": jpeg, "size": ROW_BYTES + len(jpeg)})
        self._unsaved += len(predictions)
        self._pulse = self._pulse.beaten()
        return predictions

    def add_labels(
        self, labels: Sequence[tuple[PastAnswer, Label]], how: Labelling, classes_of: Mapping[str, Collection[str]]
    ) -> tuple[list[LabelStatus], list[str]]:
        """Returns their statuses, and any warnings."""
        statuses, event = give_labels(self.stream, self.scorecard, labels, how, classes_of)
        self._entry.labelled += [answer for answer, _ in labels]
        self._entry.stream["scorecard"] = self.scorecard.model_dump()
        self._measures = self.scorecard.measures()
        if not event:
            return statuses, []
        self._note("labels", event.detail, event.features)
        return statuses, warnings_of(self.stream)

    def candidates(self) -> tuple[Claim, list[int]]:
        return self.claim, self.stream.candidates().tolist()

    def review(self, candidates: Sequence[PastAnswer], request: ReviewRequest) -> list[str]:
        ids = choose(self.stream, candidates, request)
        self._must_save |= bool(ids)  # its draws are random, so no event could replay them
        return ids

    def configure(self, changes: Record, locked: bool | None = None) -> None:
        settings = StreamSettings.parse(self.stream.settings.model_dump() | changes)
        if settings != self.stream.settings:
            self.stream.configure(settings)
            self._entry.stream["settings"] = record = settings.model_dump(mode="json")
            self._note("settings", record)
            # A private encoder cannot be replayed, and a later release might replay a pinned stream otherwise.
            if settings.private_encoder or settings.mode == "pinned":
                self.save()
        if locked is not None:
            self._entry.stream["locked"] = locked

    def reset(self) -> None:
        self.stream.reset()
        self._note("reset", {})
        self.save()

    def save(self) -> None:
        """Adds a snapshot to the next entry, if the last is out of date."""
        self._must_save |= self._unsaved > 0

    def note_commit(self, written: Future[None]) -> None:
        if written.cancelled() or written.exception():
            self.out_of_step = True

    def take_entry(self) -> Entry:
        """What has happened since the last call."""
        entry, self._entry = self._entry, Entry(self._entry.end)
        self.counts = self.stream.counts()
        if self._stats_hold(entry):
            self.snapshot = self.snapshot.moved_on(self.counts["images"], self._pulse)
        else:
            self._take_stock()
        entry.stats = self._stats | self.counts | {"pulse": vars(self._pulse)}
        if self._must_save or self._unsaved >= SNAPSHOT_EVERY:
            settings = self.stream.settings.model_dump(mode="json")
            entry.snapshot = {"settings": settings, "state": serialise(self.stream.state())}
            self._unsaved, self._must_save = 0, False
        return entry

    def _take_stock(self) -> None:
        """Leaves values that other threads can read while the stream moves on."""
        stats = self.stream.stats()
        self.counts = self.stream.counts()
        self.snapshot = MetricsSnapshot.of(
            self.key, self.stream.bundle.manifest.heads, stats, self._measures, self._pulse
        )
        self.size = OVERHEAD_BYTES + self.stream.nbytes
        self._stats: Record = stats.model_dump()
        self._stock_taken = time.monotonic()

    def _stats_hold(self, entry: Entry) -> bool:
        """They cost more than an answer, and a few more images barely move those of a busy stream."""
        images = self.counts["images"]
        few = images - self._stats["images"] < min(STATS_EVERY, images / STATS_EVERY)
        return few and bool(entry.predictions) and time.monotonic() < self._stock_taken + STATS_SECONDS

    def _stamp(self) -> Record:
        return {"number": self._entry.end, "time": time.time()}

    def _note(self, kind: str, detail: Record, features: bytes | None = None) -> None:
        self._entry.changes.append({"kind": kind, "detail": detail, "features": features} | self._stamp())
        self._unsaved += len(detail["labels"]) if kind == "labels" else 1


def unrecorded_answers(key: StreamKey, bundle: Bundle, images: Encoded, has_max_error: bool) -> list[Prediction]:
    """While the store is failing. The stream's own state is not touched, so it stays as it was stored."""
    settings = FROZEN.model_copy(update={"max_error": 0.5}) if has_max_error else FROZEN  # with no labels, none passes
    return _answered(key, Stream(bundle, settings), images, recorded=False)[1]


def earlier_answers(key: StreamKey, row: Any, images: Encoded) -> list[Prediction]:
    if row.request_digest != images.digest() and row.request_digest not in images.earlier_digests(key.owner):
        raise AcclimateError("This retry key was used for another request. Give each its own.", "key_reused")
    return _PREDICTIONS.validate_json(row.reply)


def _answered(key: StreamKey, stream: Stream, images: Encoded, recorded: bool) -> tuple[Answers, list[Prediction]]:
    detail = images.request.detail
    pixels = np.stack(images.pixels) if stream.settings.private_encoder else None
    rule = detail if isinstance(detail, RuleChange) else None
    answers = stream.predict(images.features, pixels, rule, alone=key.name == UNNAMED)
    return answers, answers.worded(stream.bundle.manifest, key.new_ids(len(answers)), images.refs, detail, recorded)


def _size(row: Record) -> int:
    texts = sum(len(value) for value in row.values() if isinstance(value, str | bytes))
    return ROW_BYTES + texts + sum(len(name) + 26 for name in row["probabilities"])
