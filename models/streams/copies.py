"""Takes what a stream has learnt elsewhere: to a sibling, or into a bundle."""

import numpy as np

from ..arrays import Tensors, nest
from ..classifier.bundle import Bundle
from ..errors import AcclimateError
from .review.pool import NOBODY
from .stream import Stream

_LEARNT = ("method.", "lessons.", "scores", "screens")


def sibling_state(stream: Stream) -> Tensors:
    """It answers as the stream does. It has seen no image, so it has no evidence and no site."""
    _refuse_private(stream, "copied")
    state = stream.state()
    new = Stream(stream.bundle, stream.settings).state()
    sibling = {name: own for name, own in new.items() if not name.startswith(("review.", "triage.", *_LEARNT))}
    sibling |= {name: own for name, own in state.items() if name.startswith(_LEARNT)}
    sibling["lessons.positions"] = NOBODY - 1 - np.arange(len(state["lessons.positions"]))  # of no image of its own
    sibling["counts"] = np.array([0, 0, 0, stream.counts()["fallen_back"]])
    return sibling


def exported(stream: Stream) -> Bundle:
    """A bundle that answers as the stream would if it were pinned now."""
    _refuse_private(stream, "exported")
    pinned = Stream(stream.bundle, stream.settings)
    pinned.restore(stream.state())
    pinned.configure(stream.settings.model_copy(update={"mode": "pinned"}))
    return stream.bundle.derived(nest("stream", pinned.state()), stream=pinned.settings)


def _refuse_private(stream: Stream, done: str) -> None:
    if stream.settings.private_encoder:
        raise AcclimateError(f"A retrain-all stream has an encoder of its own, and cannot be {done}. Use refit.")
