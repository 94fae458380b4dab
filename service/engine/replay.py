"""Brings a stream back from its snapshot and the events since."""

from itertools import groupby
from typing import Any

import numpy as np
import safetensors.numpy

from ...models.arrays import Tensors
from ...models.classifier.bundle import Bundle
from ...models.schemas.stream_settings import StreamSettings
from ...models.streams.labelling import LabelEvent
from ...models.streams.stream import Stream
from ...models.upgrade.stream_v1 import StreamV1
from ..store.streams import History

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
                LabelEvent(row.detail, row.features).apply(stream)
        elif event == "reset":
            stream.reset()
    return stream


def _is_format_1(state: Tensors | None, events: list[Any]) -> bool:
    """Its snapshots name no format, and its settings have no `expected_mix`."""
    if state:
        return "format" not in state
    return any(getattr(row, "kind", "") == "settings" and "expected_mix" not in row.detail for row in events)
