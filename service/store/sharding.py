"""Which of a store's streams an engine serves. A single server has them all."""

import zlib
from dataclasses import dataclass
from typing import Any


def slot_of(queue: str) -> int:
    """Stored with each stream, so it must never change. A queue from a made-up id has one too."""
    return zlib.crc32(queue.encode())


def shard_of(slot: Any, count: int) -> Any:
    """Of a number, or of a column of them: requests and the store's queries must agree."""
    return slot % count


@dataclass(frozen=True)
class ShardAssignment:
    index: int
    count: int

    def holds(self, slot: Any) -> Any:
        return shard_of(slot, self.count) == self.index


WHOLE = ShardAssignment(0, 1)
