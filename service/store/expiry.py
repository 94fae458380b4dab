"""Jobs that remove old rows, a part at a time so that no other job waits long."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ...models.schemas.identity import SEQUENCE, StreamKey
from .schema import predictions, progress, snapshots, streams
from .sharding import ShardAssignment

AT_ONCE = 2000


def expired(db: sa.Connection, share: ShardAssignment, model: str, before: float, budget: float) -> list[Any]:
    """The oldest predictions that are too old or do not fit. `unsaved` marks those that a recovery would replay."""
    own = share.holds(streams.c.slot)
    excess = float(db.scalar(sa.select(sa.func.sum(progress.c.size)).join(streams).where(own)) or 0) - budget
    p = predictions.c
    first = db.scalar(sa.select(p.time).order_by(p.serial).limit(1))
    if first is None or (excess <= 0 and first >= before):
        return []
    unsaved = p.number >= sa.func.coalesce(snapshots.c.events, 0)
    query = sa.select(p.serial, p.time, p.size, unsaved.label("unsaved"), streams.c.owner, streams.c.name)
    query = query.select_from(predictions).join(streams).where(own)
    query = query.outerjoin(snapshots, (snapshots.c.stream_id == p.stream_id) & (snapshots.c.model == p.model))
    found = []
    # Only this bundle's streams can be saved first, so another's unsaved rows stay.
    for row in db.execute(query.where((p.model == model) | ~unsaved).order_by(p.serial).limit(AT_ONCE)).all():
        if excess <= 0 and row.time >= before:
            break
        found.append(row)
        excess -= row.size
    return found


def remove(db: sa.Connection, serials: Sequence[int]) -> None:
    p = predictions.c
    freed = Counter[tuple[int, str]]()
    for row in db.execute(predictions.delete().where(p.serial.in_(serials)).returning(p.stream_id, p.model, p.size)):
        freed[row.stream_id, row.model] += row.size
    for (stream_id, model), size in freed.items():
        db.execute(progress.update().filter_by(stream_id=stream_id, model=model).values(size=progress.c.size - size))


def thin(db: sa.Connection, key: StreamKey) -> bool:
    """Removes some of a long stream's predictions, and says whether it was one."""
    own = sa.select(predictions.c.serial).join(streams).where(streams.c.owner == key.owner, streams.c.name == key.name)
    serials = db.scalars(own.order_by(predictions.c.serial).limit(AT_ONCE)).all()
    if len(serials) == AT_ONCE:
        remove(db, serials)
    return len(serials) == AT_ONCE


def abandoned_sequences(
    db: sa.Connection, share: ShardAssignment, before: float, name: str | None = None
) -> list[StreamKey]:
    query = sa.select(streams.c.owner, streams.c.name).join(progress).where(streams.c.name.startswith(SEQUENCE))
    query = query.where(share.holds(streams.c.slot))
    query = query if name is None else query.where(streams.c.name == name)
    query = query.group_by(streams.c.owner, streams.c.name).having(sa.func.max(progress.c.time) < before)
    return [StreamKey(*row) for row in db.execute(query.limit(AT_ONCE))]
