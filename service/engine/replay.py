"""Brings a stream back from its snapshot and the events since."""

from itertools import groupby
from typing import Any

import numpy as np
import safetensors.numpy

from ...models.arrays import Array, Tensors
from ...models.classifier.bundle import Bundle
from ...models.schemas.stream_settings import StreamSettings
from ...models.streams.labels import Outcomes
from ...models.streams.stream import Stream
from ...models.upgrade.stream_v1 import StreamV1
from ..store.streams import History, Record

FROZEN = StreamSettings(method="frozen")  # as every stream is before its first event


def replayed(bundle: Bundle, history: History, device: str) -> Stream:
    snapshot = history.snapshot
    state = safetensors.numpy.load(snapshot.state) if snapshot else None
    kind = StreamV1 if _is_format_1(state, history.since) else Stream
    stream = kind(bundle, StreamSettings(**snapshot.settings) if snapshot else FROZEN, device)
    if state:
        stream.restore(state)
    for event, rows in groupby(history.since, lambda row: getattr(row, "kind", "image")):
        if event == "image":
            stream.predict(np.stack([np.frombuffer(row.features, "<f2") for row in rows]))
        elif event == "settings":
            for row in rows:
                stream.configure(StreamSettings(**row.detail))
        elif event == "labels":
            for row in rows:
                apply_labels(stream, row.detail, row.features)
        elif event == "reset":
            stream.reset()
    return stream


def apply_labels(stream: Stream, columns: Record, features: bytes) -> Array:
    """From an event as it is stored, so that a live stream and a replay cannot differ."""
    outcomes = Outcomes(**{name: np.array(column) for name, column in columns.items()})
    return stream.add_labels(outcomes, np.frombuffer(features, "<f2").reshape(len(outcomes), -1))


def _is_format_1(state: Tensors | None, events: list[Any]) -> bool:
    """Its snapshots name no format, and its settings have no `expected_mix`."""
    if state:
        return "format" not in state
    return any(getattr(row, "kind", "") == "settings" and "expected_mix" not in row.detail for row in events)
