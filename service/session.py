"""A stream in memory, whose every operation yields what the store must write."""

import time
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import safetensors.numpy

from ..models.arrays import Array, serialise
from ..models.bundle import Bundle
from ..models.identity import StreamKey
from ..models.lessons import Outcomes
from ..models.prediction import Detail, Prediction
from ..models.reports import LabelStatus
from ..models.scorecard import Scorecard
from ..models.selection import RuleChange
from ..models.stream import Stream
from ..models.stream_settings import StreamSettings
from .store.streams import Entry, Record, Stored
from .uploads import Encoded

SNAPSHOT_EVERY = 1024  # events: the most that a recovery replays
STORED_PROBABILITIES = 20
OVERHEAD_BYTES = 8192  # of the Python objects around the state


class Session:
    """Not thread-safe: the stream's line lets one operation at it at a time."""

    def __init__(self, key: StreamKey, bundle: Bundle, stored: Stored, device: str) -> None:
        self.key = key
        self.claim = stored.claim
        self.scorecard = Scorecard(**stored.scorecard)
        self.out_of_step = False  # with the store, after a failure: it must be loaded again
        self._entry = Entry(stored.events)
        self._saved_at = stored.snapshot.events if stored.snapshot else 0

        earliest = stored.snapshot.settings if stored.snapshot else {"method": "frozen"}
        self.stream = Stream(bundle, StreamSettings(**earliest), device)
        if stored.snapshot:
            self.stream.restore(safetensors.numpy.load(stored.snapshot.state))
        self._replay(stored.since)
        self.configure(stored.settings)  # it may be new, or have been changed under another bundle
        self._take_stock()

    def predict(self, images: Encoded, detail: Detail, rule: RuleChange | None) -> list[Prediction]:
        manifest = self.stream.bundle.manifest
        pixels = np.stack(images.pixels) if self.stream.settings.private_encoder else None
        answers = self.stream.predict(images.features, pixels, rule)
        predictions = answers.worded(manifest, self.key.new_ids(len(answers)), images.refs, detail)
        likeliest = answers.likeliest(manifest.classes, STORED_PROBABILITIES)
        for i, prediction in enumerate(predictions):
            row = prediction.model_dump(exclude={"heads", "probabilities"}) | self._stamp()
            row["probabilities"] = likeliest[i]
            row["adapted_label"] = manifest.classes[answers.adapted_labels[i]]
            row["position"] = int(answers.positions[i])
            row["features"] = images.features[i].astype("<f2").tobytes()
            self._entry.predictions.append(row)
        return predictions

    def label(self, labelled: Sequence[tuple[Any, str]]) -> list[LabelStatus]:
        """Takes (stored prediction, true class) pairs."""
        for row, truth in labelled:
            earlier = self._entry.true_labels.get(row.id, row.true_label)
            self.scorecard.count(truth, row.adapted_label, row.frozen_label, replacing=earlier)
            self._entry.true_labels[row.id] = truth
        self._entry.stream["scorecard"] = self.scorecard.model_dump()
        manifest = self.stream.bundle.manifest
        taught = self._teach([(row, truth) for row, truth in labelled if row.model == manifest.fingerprint])
        return ["applied" if row.id in taught else "recorded" for row, _ in labelled]

    def configure(self, changes: Record) -> None:
        settings = StreamSettings.parse(self.stream.settings.model_dump() | changes)
        if settings != self.stream.settings:
            self.stream.configure(settings)
            self._entry.stream["settings"] = record = settings.model_dump(mode="json")
            self._note("settings", record)

    def reset(self) -> None:
        self.stream.reset()
        self._note("reset", {})

    def take_entry(self, leaving: bool = False) -> Entry:
        """What has happened since the last call. A stream that is `leaving` memory adds its snapshot."""
        self._take_stock()
        entry, self._entry = self._entry, Entry(self._entry.end)
        entry.vitals = self.vitals.model_dump()
        if entry.end - self._saved_at >= (1 if leaving else SNAPSHOT_EVERY):
            settings = self.stream.settings.model_dump(mode="json")
            entry.snapshot = {"settings": settings, "state": serialise(self.stream.state())}
            self._saved_at = entry.end
        return entry

    def _teach(self, labelled: list[tuple[Any, str]]) -> set[str]:
        """Returns the ids of the predictions that it learnt from."""
        if not labelled or self.stream.settings.method == "frozen":
            return set()
        number = {name: c for c, name in enumerate(self.stream.bundle.manifest.classes)}
        outcomes = {
            "positions": [row.position for row, _ in labelled],
            "labels": [number[truth] for _, truth in labelled],
            "adapted": [number[row.adapted_label] for row, _ in labelled],
            "frozen": [number[row.frozen_label] for row, _ in labelled],
        }
        # The event repeats the features, so that a replay needs no older row.
        features = b"".join(row.features for row, _ in labelled)
        self._note("labels", outcomes, features)
        taught = self._apply_labels(outcomes, features)
        return {row.id for (row, _), learnt in zip(labelled, taught, strict=True) if learnt}

    def _apply_labels(self, columns: Record, features: bytes) -> Array:
        outcomes = Outcomes(**{name: np.array(column) for name, column in columns.items()})
        return self.stream.teach(outcomes, np.frombuffer(features, "<f2").reshape(len(outcomes), -1))

    def _take_stock(self) -> None:
        """Leaves values that other threads can read while the stream moves on."""
        self.vitals = self.stream.vitals()
        self.measures = self.scorecard.measures()
        self.size = OVERHEAD_BYTES + self.stream.nbytes

    def _stamp(self) -> Record:
        return {"number": self._entry.end, "time": time.time()}

    def _note(self, kind: str, detail: Record, features: bytes | None = None) -> None:
        self._entry.changes.append({"kind": kind, "detail": detail, "features": features} | self._stamp())

    def _replay(self, events: list[Any]) -> None:
        for kind, rows in groupby(events, lambda row: getattr(row, "kind", "image")):
            if kind == "image":
                self.stream.predict(np.stack([np.frombuffer(row.features, "<f2") for row in rows]))
            elif kind == "settings":
                for row in rows:
                    self.stream.configure(StreamSettings(**row.detail))
            elif kind == "labels":
                for row in rows:
                    self._apply_labels(row.detail, row.features)
            elif kind == "reset":
                self.stream.reset()
