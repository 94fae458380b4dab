"""`retrain-all` streams each train an encoder of their own, so they are few."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...models.errors import AcclimateError
from ...models.schemas.identity import StreamKey


class PrivateEncoders:
    def __init__(self, holders: set[StreamKey], limit: int) -> None:
        self.holders = holders
        self._limit = limit

    @contextmanager
    def granted(self, key: StreamKey, wanted: bool) -> Iterator[None]:
        """Gives the stream one if it is `wanted`, and takes it back if what follows fails."""
        new = {key} - self.holders if wanted else set()
        if new and len(self.holders) >= self._limit:
            raise AcclimateError(
                f"This server allows {self._limit} retrain-all streams, since each trains an encoder of its own. "
                "Delete one or change its method, use refit, or raise --max-retrain-all.",
                "too_many",
            )
        self.holders |= new
        try:
            yield
        except Exception:
            self.holders -= new
            raise
