"""A stream as store format 1 ran it. It replays such a stream's events, so that a pinned one keeps its answers."""

from functools import partial

import numpy as np

from ..arrays import Tensors
from ..schemas.stream_settings import StreamSettings
from ..streams.class_mix import ClassMix
from ..streams.labels import LabelledExamples
from ..streams.methods.classifier import Fit
from ..streams.methods.contract import Answered
from ..streams.methods.refit import Refit
from ..streams.methods.window import WINDOW, Window
from ..streams.stream import Stream
from .discriminant_v1 import fit_discriminant_v1
from .stream_v2 import StreamV2


class RefitV1(Refit):
    def learn(self, batch: Answered) -> None:
        self._window = Window.join(self._window, Window.of(batch)).take(slice(-WINDOW, None))
        self._classifier = None

    def update(self, settings: StreamSettings, labelled: LabelledExamples, mix: ClassMix) -> None:
        self._classifier = None
        super().update(settings, labelled, mix)

    def _fit(self) -> Fit:
        return partial(fit_discriminant_v1, self._bundle.sources, in_runs=self._pull > 0)


class StreamV1(StreamV2):
    def _start(self, settings: StreamSettings) -> None:
        super()._start(settings)
        self._screens = False
        if self.settings.method == "refit":
            self._method = RefitV1(self.bundle, self.settings, self._labels.examples)

    def configure(self, settings: StreamSettings) -> None:
        super().configure(settings)
        self._screens = False

    def restore(self, state: Tensors) -> None:
        # What format 1 lacks is as in a new stream, and what format 2 lacks is left for `Stream` to fill in.
        tensors = {
            name: own for name, own in self.state().items() if not name.startswith(("review.", "triage."))
        } | state
        if "recent.estimates" in tensors:
            tensors["recent.vouched"] = np.asarray(tensors.pop("recent.estimates").min())
        super().restore(tensors | {"waited": np.array(len(state.get("pending.labels", ())))})

    def upgraded(self) -> Stream:
        """The same window and labels. If it is pinned, it goes on answering blank frames as it did."""
        self._screens = self.settings.mode != "pinned"
        return super().upgraded()
