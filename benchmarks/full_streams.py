"""Streams with a past, put straight into a store."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from acclimate.models.arrays import Array, serialise
from acclimate.models.classifier.bundle import Bundle
from acclimate.models.schemas.identity import OwnerScope
from acclimate.models.schemas.stream_settings import StreamSettings
from acclimate.models.streams.stream import Stream
from acclimate.service.store import streams
from acclimate.service.store.database import open_database


def store_streams(store: Path | str, bundle: Bundle, z: Array, method: str, lengths: Sequence[int]) -> None:
    """Streams named 0, 1 and so on, which have seen that many of the features, as a server would have put them away."""
    settings = StreamSettings.parse({"method": method}).model_dump(mode="json")

    @cache
    def entry(length: int) -> streams.Entry:
        stream = Stream(bundle, StreamSettings(**settings))
        stream.predict(np.random.default_rng(length).choice(z, length))
        return streams.Entry(0, snapshot={"settings": settings, "state": serialise(stream.state())})

    with ExitStack() as stack:
        database = open_database(f"sqlite:///{store}" if isinstance(store, Path) else store, stack)
        for name, length in enumerate(lengths):
            with database.begin() as db:
                stored = streams.load(
                    db, OwnerScope().key(str(name)), bundle.manifest.fingerprint, settings, len(lengths)
                )
                streams.write(db, stored.claim, entry(length))
