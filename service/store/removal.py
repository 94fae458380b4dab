"""Jobs that remove rows, a part at a time so that no other job waits long."""

from collections.abc import Sequence

import sqlalchemy as sa

from ...models.schemas.identity import StreamKey
from .schema import NOBODY, predictions, progress, streams
from .sharding import ShardAssignment
from .streams import is_stream, no_such_stream, refuse_if_locked

AT_ONCE = 500


def remove(db: sa.Connection, serials: Sequence[int]) -> None:
    p = predictions.c
    freed = sa.select(p.stream_id.label("stream"), p.model.label("bundle"), sa.func.sum(p.size).label("freed"))
    if sums := db.execute(freed.where(p.serial.in_(serials)).group_by(p.stream_id, p.model)).all():
        db.execute(predictions.delete().where(p.serial.in_(serials)))
        own = progress.update().filter_by(stream_id=sa.bindparam("stream"), model=sa.bindparam("bundle"))
        db.execute(own.values(size=progress.c.size - sa.bindparam("freed")), [row._asdict() for row in sums])


def disown(db: sa.Connection, key: StreamKey, even_if_locked: bool) -> int:
    """Deletes a stream in one step: nothing can see its rows, its name is free, and no claim on it holds."""
    if not even_if_locked:
        refuse_if_locked(db, key)
    if (stream_id := db.scalar(sa.select(streams.c.id).where(is_stream(key)))) is None:
        raise no_such_stream(key)
    db.execute(progress.update().filter_by(stream_id=stream_id).values(epoch=progress.c.epoch + 1))
    nameless = {"owner": NOBODY, "name": str(stream_id), "settings": {}, "scorecard": {}}
    db.execute(streams.update().filter_by(id=stream_id).values(nameless))
    return int(stream_id)


def disowned(db: sa.Connection, shard: ShardAssignment) -> Sequence[int]:
    return db.scalars(sa.select(streams.c.id).where(streams.c.owner == NOBODY, shard.holds(streams.c.slot))).all()


def purge(db: sa.Connection, stream_id: int) -> bool:
    """Removes some of a disowned stream's rows, and says whether more are left."""
    own = sa.select(predictions.c.serial).filter_by(stream_id=stream_id).order_by(predictions.c.serial)
    if more := len(serials := db.scalars(own.limit(AT_ONCE)).all()) == AT_ONCE:
        db.execute(predictions.delete().where(predictions.c.serial.in_(serials)))
    else:
        db.execute(streams.delete().filter_by(id=stream_id))
    return more
