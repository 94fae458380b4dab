"""A stream in memory, whose every operation yields what the store must write."""

import time
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import safetensors.numpy

from ..models.arrays import Array, serialise
from ..models.bundle import Bundle
from ..models.identity import StreamKey
from ..models.prediction import Detail, Prediction
from ..models.reports import LabelStatus
from ..models.scorecard import Scorecard
from ..models.selection import RuleChange
from ..models.stream import Stream
from ..models.stream_settings import StreamSettings
from .store.streams import Entry, Record, Stored

SNAPSHOT_EVERY = 1024  # events: the most that a recovery replays
STORED_PROBABILITIES = 20
OVERHEAD_BYTES = 8192  # of the Python objects around the state


class Session:
    """Not thread-safe: the stream's line lets one operation at it at a time."""

    def __init__(self, key: StreamKey, bundle: Bundle, stored: Stored) -> None:
        self.key = key
        self.claim = stored.claim
        self.scorecard = Scorecard(**stored.scorecard)
        self.out_of_step = False  # with the store, after a failure: it must be loaded again
        self._entry = Entry(stored.events)
        self._saved_at = stored.snapshot.events if stored.snapshot else 0

        settings = StreamSettings(**stored.settings)
        self.stream = Stream(bundle, StreamSettings(**stored.snapshot.settings) if stored.snapshot else settings)
        if stored.snapshot:
            self.stream.restore(safetensors.numpy.load(stored.snapshot.state))
        self._replay(stored.since)
        # Events must start from stated settings, and those may have changed under another bundle.
        if not stored.events or settings != self.stream.settings:
            self.configure(settings.model_dump())
        self._take_stock()

    def predict(
        self, features: Array, refs: Sequence[str | None], detail: Detail, rule: RuleChange | None
    ) -> list[Prediction]:
        manifest = self.stream.bundle.manifest
        answers = self.stream.predict(features, rule)
        predictions = answers.worded(manifest, self.key.new_ids(len(refs)), refs, detail)
        for i, prediction in enumerate(predictions):
            row = prediction.model_dump(exclude={"heads", "probabilities"}) | self._stamp()
            row["probabilities"] = dict(islice(prediction.probabilities.items(), STORED_PROBABILITIES))
            row["adapted_label"] = manifest.classes[answers.adapted_labels[i]]
            row["position"] = int(answers.positions[i])
            row["features"] = features[i].astype("<f2").tobytes()
            self._entry.predictions.append(row)
        return predictions

    def label(self, labelled: Sequence[tuple[Any, str]]) -> list[LabelStatus]:
        """Takes (stored prediction, true class) pairs."""
        statuses: list[LabelStatus] = []
        for row, truth in labelled:
            earlier = self._entry.true_labels.get(row.id, row.true_label)
            self.scorecard.count(truth, row.adapted_label, row.frozen_label, replacing=earlier)
            self._entry.true_labels[row.id] = truth
            statuses.append("recorded")
        self._entry.stream["scorecard"] = self.scorecard.model_dump()
        return statuses

    def configure(self, changes: Record) -> None:
        self.stream.configure(StreamSettings.parse(self.stream.settings.model_dump() | changes))
        self._entry.stream["settings"] = settings = self.stream.settings.model_dump(mode="json")
        self._note("settings", settings)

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

    def _take_stock(self) -> None:
        """Leaves values that other threads can read while the stream moves on."""
        self.vitals = self.stream.vitals()
        self.measures = self.scorecard.measures()
        self.size = OVERHEAD_BYTES + sum(tensor.nbytes for tensor in self.stream.state().values())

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
            elif kind == "reset":
                self.stream.reset()
