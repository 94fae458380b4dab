"""`retrain-all` streams each train an encoder of their own, so they are few and share one thread."""

from concurrent.futures import ThreadPoolExecutor

from ..models.errors import AcclimateError
from ..models.identity import StreamKey


class PrivateEncoders:
    def __init__(self, holders: set[StreamKey], limit: int) -> None:
        self.holders = holders
        self.worker = ThreadPoolExecutor(1, "retrainer", initializer=_take_one_core)
        self._limit = limit

    def grant(self, key: StreamKey) -> None:
        if key not in self.holders and len(self.holders) >= self._limit:
            raise AcclimateError(
                f"This server allows {self._limit} retrain-all streams, since each trains an encoder of its own. "
                "Delete one or change its method, use refit, or raise --max-retrain-all.",
                "too_many",
            )
        self.holders.add(key)


def _take_one_core() -> None:
    import torch

    torch.set_num_threads(1)
