"""A stream as store formats 2 and 3 ran it. It replays such a stream's events, so that nothing it learnt is lost."""

from ..arrays import Array
from ..streams.stream import Stream


class StreamV2(Stream):
    def _fresh(self, x: Array, blank: Array, novel: Array) -> Array:
        return super()._fresh(x, blank, novel & False)

    def upgraded(self) -> Stream:
        stream = Stream(self.bundle, self.settings, self._device)
        stream.restore(self.state())
        return stream
