"""Jobs that remove old rows, a part at a time so that no other job waits long."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ...models.identity import SEQUENCE, StreamKey
from .schema import predictions, progress, snapshots, streams

AT_ONCE = 2000


def expired(db: sa.Connection, before: float, budget: float) -> list[Any]:
    """The oldest predictions that are too old or do not fit. `unsaved` marks those that a recovery would replay."""
    excess = float(db.scalar(sa.select(sa.func.sum(progress.c.size))) or 0) - budget
    p = predictions.c
    first = db.scalar(sa.select(p.time).order_by(p.serial).limit(1))
    if first is None or (excess <= 0 and first >= before):
        return []
    oldest = sa.select(p.serial, p.stream_id, p.model, p.number, p.time, p.size).order_by(p.serial).limit(AT_ONCE)
    o = oldest.subquery().c
    unsaved = (o.number >= sa.func.coalesce(snapshots.c.events, 0)).label("unsaved")
    query = sa.select(*o, unsaved, streams.c.owner, streams.c.name).join(streams, streams.c.id == o.stream_id)
    query = query.outerjoin(snapshots, (snapshots.c.stream_id == o.stream_id) & (snapshots.c.model == o.model))
    found = []
    for row in db.execute(query.order_by(o.serial)).all():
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


def abandoned_sequences(db: sa.Connection, before: float) -> list[StreamKey]:
    query = sa.select(streams.c.owner, streams.c.name).join(progress).where(streams.c.name.startswith(SEQUENCE))
    query = query.group_by(streams.c.owner, streams.c.name).having(sa.func.max(progress.c.time) < before)
    return [StreamKey(*row) for row in db.execute(query.limit(AT_ONCE))]
