"""Jobs on stored streams. A stored stream is a snapshot and the numbered events since."""

import time
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from ...models.errors import AcclimateError
from ...models.schemas.identity import SEQUENCE, UNNAMED, StreamKey
from ...models.schemas.reports import StreamReport
from ...models.streams.scorecard import Scorecard
from .schema import changes, predictions, progress, snapshots, streams
from .sharding import ShardAssignment, slot_of

Record = dict[str, Any]

# Every request runs these two, and building a statement takes longer than running it.
_ADVANCE = (
    progress.update()
    .filter_by(**{name: sa.bindparam(f"was_{name}") for name in ("stream_id", "model", "epoch", "events")})
    .values(size=progress.c.size + sa.bindparam("added"))
)
_ADD_PREDICTIONS = predictions.insert().inline()


@dataclass(frozen=True)
class Claim:
    """The right to write a stream's events. The next load of the stream ends it."""

    stream_id: int
    model: str
    epoch: int


@dataclass(frozen=True)
class Stored:
    claim: Claim
    settings: Record
    scorecard: Record
    snapshot: Any  # a row of `snapshots`, or None
    since: list[Any]  # the later rows of `predictions` and `changes`, in order
    events: int


@dataclass
class Entry:
    """All that one operation writes."""

    first: int
    stats: Record = field(default_factory=dict)
    predictions: list[Record] = field(default_factory=list)
    changes: list[Record] = field(default_factory=list)
    true_labels: dict[str, str] = field(default_factory=dict)
    stream: Record = field(default_factory=dict)
    snapshot: Record | None = None

    @property
    def end(self) -> int:
        """The number of the next event."""
        return self.first + len(self.predictions) + len(self.changes)


def load(db: sa.Connection, key: StreamKey, model: str, new_settings: Record | None, limit: int) -> Stored:
    """Claims a stream. One that does not exist is made if there are `new_settings` for it, and room."""
    if not exists(db, key):
        if new_settings is None:
            raise no_such_stream(key)
        _check_room(db, key, limit)
        identity = {"owner": key.owner, "name": key.name, "slot": slot_of(key.queue)}
        db.execute(streams.insert().values(**identity, settings=new_settings, scorecard={}))
    # Before anything is read: this waits for the last holder's write in flight, and refuses its later ones.
    stream_id = sa.select(streams.c.id).where(*_is(key)).scalar_subquery()
    db.execute(progress.update().where(progress.c.stream_id == stream_id).values(epoch=progress.c.epoch + 1))
    stream = db.execute(streams.select().where(*_is(key))).one()

    def own(table: sa.Table) -> sa.Select[Any]:
        return table.select().where(table.c.stream_id == stream.id, table.c.model == model)

    if not db.execute(own(progress)).first():
        start_of = {"epoch": 1, "events": 0, "vitals": {}, "time": time.time(), "size": 0}
        db.execute(progress.insert().values(stream_id=stream.id, model=model, **start_of))
    reached = db.execute(own(progress)).one()
    snapshot = db.execute(own(snapshots)).first()
    start = snapshot.events if snapshot else 0
    since = [row for table in (predictions, changes) for row in db.execute(own(table).where(table.c.number >= start))]
    since.sort(key=lambda row: row.number)
    claim = Claim(stream.id, model, reached.epoch)
    return Stored(claim, stream.settings, stream.scorecard, snapshot, since, reached.events)


def exists(db: sa.Connection, key: StreamKey) -> bool:
    return db.execute(streams.select().where(*_is(key))).first() is not None


def with_method(db: sa.Connection, method: str, share: ShardAssignment) -> set[StreamKey]:
    own = streams.select().where(share.holds(streams.c.slot))
    found = db.execute(own.where(streams.c.settings["method"].as_string() == method))
    return {StreamKey(row.owner, row.name) for row in found}


def write(db: sa.Connection, claim: Claim, entry: Entry) -> None:
    """Refuses an entry under an old claim, and one that would follow a gap left by a failed write."""
    place = {"stream_id": claim.stream_id, "model": claim.model}
    was = {
        "was_stream_id": claim.stream_id,
        "was_model": claim.model,
        "was_epoch": claim.epoch,
        "was_events": entry.first,
    }
    added = sum(row["size"] for row in entry.predictions)
    now = {"events": entry.end, "vitals": entry.stats, "time": time.time(), "added": added}
    if not db.execute(_ADVANCE, was | now).rowcount:
        raise AcclimateError("The stream changed in the store meanwhile. Try again.", "unavailable")
    if entry.predictions:
        db.execute(_ADD_PREDICTIONS, [place | row for row in entry.predictions])
    if entry.changes:
        db.execute(changes.insert(), [place | row for row in entry.changes])
    if entry.true_labels:
        label = predictions.update().where(predictions.c.id == sa.bindparam("prediction"))
        db.execute(label, [{"prediction": id, "true_label": name} for id, name in entry.true_labels.items()])
    if entry.stream:
        db.execute(streams.update().filter_by(id=claim.stream_id).values(entry.stream))
    if entry.snapshot:
        db.execute(snapshots.delete().filter_by(**place))
        db.execute(snapshots.insert().values(**place, events=entry.end, **entry.snapshot))
        db.execute(changes.delete().filter_by(**place))  # they were kept only to be replayed


def erase(db: sa.Connection, key: StreamKey) -> None:
    if not db.execute(streams.delete().where(*_is(key))).rowcount:
        raise no_such_stream(key)


def describe(db: sa.Connection, key: StreamKey, model: str) -> StreamReport:
    if not (row := db.execute(_with_stats(model).where(*_is(key))).first()):
        raise no_such_stream(key)
    return _report(row)


def page(
    db: sa.Connection, owner: str | None, model: str, after: str, limit: int
) -> tuple[list[StreamReport], str | None]:
    """In order of owner and name, and where the next page starts if there is one."""
    order = streams.c.owner, streams.c.name
    query = _with_stats(model).where(streams.c.name != UNNAMED, sa.tuple_(*order) > after.partition("/")[::2])
    if owner is not None:
        query = query.where(streams.c.owner == owner)
    found = [_report(row) for row in db.execute(query.order_by(*order).limit(limit + 1))]
    return found[:limit], f"{found[limit - 1].owner}/{found[limit - 1].name}" if len(found) > limit else None


def refuse_if_locked(db: sa.Connection, key: StreamKey) -> None:
    if db.scalar(sa.select(streams.c.locked).where(*_is(key))):
        raise AcclimateError(f"An operator has locked the stream {key.name!r}. Ask them to change it.", "forbidden")


def no_such_stream(key: StreamKey) -> AcclimateError:
    if key.name.startswith(SEQUENCE):
        return AcclimateError(f"The {key.name} has not started, or has ended. Set sequence_start.", "bad_request")
    return AcclimateError(f"There is no stream {key.name!r}. Its first prediction, or a PUT, makes it.", "not_found")


def _check_room(db: sa.Connection, key: StreamKey, limit: int) -> None:
    named = sa.select(sa.func.count()).where(streams.c.owner == key.owner, streams.c.name != UNNAMED)
    if key.name != UNNAMED and db.scalars(named).one() >= limit:
        raise AcclimateError(f"An owner has at most {limit:,} streams (--max-streams). Delete some.", "too_many")


def _is(key: StreamKey) -> list[sa.ColumnElement[bool]]:
    return [streams.c.owner == key.owner, streams.c.name == key.name]


def _with_stats(model: str) -> sa.Select[Any]:
    under_model = (progress.c.stream_id == streams.c.id) & (progress.c.model == model)
    return sa.select(streams, progress.c.vitals).outerjoin(progress, under_model)


def _report(row: Any) -> StreamReport:
    measures = Scorecard(**row.scorecard).measures().model_dump()
    return StreamReport(
        owner=row.owner, name=row.name, locked=row.locked, **row.settings, **(row.vitals or {}), **measures
    )
