"""Jobs that find past predictions."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ...models.errors import AcclimateError
from ...models.schemas.identity import UNNAMED, OwnerScope, StreamKey
from ...models.schemas.reports import Label, PastPrediction
from ...models.streams.labelling import PastAnswer
from ...models.streams.review.pool import HORIZON
from .database import one_shard_at_a_time
from .schema import bundles, indexed, predictions, streams, thumbnails
from .streams import Claim, is_stream, of_owner

_PAST_ANSWER = [predictions.c[name] for name in PastAnswer.__dataclass_fields__]
_WITH_STREAM = sa.select(predictions, streams.c.owner, streams.c.name).join(streams)
# Built once, since the Python client's every request runs it.
_BY_RETRY_KEY = (
    sa.select(predictions.c.request_digest, predictions.c.reply)
    .join(streams)
    .where(
        *(column == sa.bindparam(column.name) for column in (streams.c.owner, streams.c.name, predictions.c.retry_hash))
    )
)


def register_bundle(db: sa.Connection, fingerprint: str, classes: list[str]) -> dict[str, set[str]]:
    """Returns the classes of every bundle that the store has seen."""
    one_shard_at_a_time(db)
    if not db.execute(bundles.select().filter_by(model=fingerprint)).first():
        db.execute(bundles.insert().values(model=fingerprint, classes=classes))
    return {row.model: set(row.classes) for row in db.execute(bundles.select())}


def named_by(db: sa.Connection, scope: OwnerScope, labels: Sequence[Label]) -> list[Any]:
    """Each label's row, or None. A `ref` that was sent more than once means its latest prediction."""
    p = predictions.c
    rows = sa.select(*_PAST_ANSWER, p.ref_hash, streams.c.owner, streams.c.name).join(streams)
    names = [(label.stream or UNNAMED, indexed(label.ref)) if label.id is None else label.id for label in labels]
    found: dict[object, Any] = {}
    if ids := {name for name in names if isinstance(name, str)}:
        found |= {row.id: row for row in db.execute(_with_ids(rows, scope.only, ids))}
    refs = {name for name in names if isinstance(name, tuple)}
    for stream in {stream for stream, _ in refs}:
        stream_id = sa.select(streams.c.id).where(is_stream(scope.key(stream))).scalar_subquery()
        sent = sa.select(sa.func.max(p.serial)).where(
            p.ref_hash.in_([ref for _, ref in refs]), p.stream_id == stream_id
        )
        latest = rows.where(p.serial.in_(sent.group_by(p.ref_hash).correlate(None)))
        found |= {(stream, row.ref_hash): row for row in db.execute(latest)}
    return [found.get(name) for name in names]


def known_ids(db: sa.Connection, owner: str | None, ids: Collection[str]) -> set[str]:
    return set(db.scalars(_with_ids(sa.select(predictions.c.id).join(streams), owner, ids)))


def earlier_reply(db: sa.Connection, key: StreamKey, retry_key: str) -> Any:
    """The row that holds the reply to a request with this retry key, or None."""
    return db.execute(_BY_RETRY_KEY, {"owner": key.owner, "name": key.name, "retry_hash": indexed(retry_key)}).first()


def page(
    db: sa.Connection,
    owner: str | None,
    id: str | None,
    stream: str | None,
    ref: str | None,
    since: float | None,
    after: int,
    limit: int,
) -> tuple[list[PastPrediction], int | None]:
    """Oldest first, and where the next page starts if there is one."""
    query = _WITH_STREAM.where(of_owner(owner))
    query = query.where(predictions.c.serial > after).order_by(predictions.c.serial).limit(limit + 1)
    for column, wanted in ((predictions.c.id, id), (streams.c.name, stream), (predictions.c.ref_hash, indexed(ref))):
        if wanted is not None:
            query = query.where(column == wanted)
    rows = db.execute(query if since is None else query.where(predictions.c.time >= since)).all()
    return [_worded(row) for row in rows[:limit]], rows[limit - 1].serial if len(rows) > limit else None


def in_order(db: sa.Connection, ids: Sequence[str]) -> list[PastPrediction]:
    found = {row.id: row for row in db.execute(_WITH_STREAM.where(predictions.c.id.in_(ids)))}
    return [_worded(found[id]) for id in ids if id in found]


def candidates(db: sa.Connection, claim: Claim, positions: Sequence[int]) -> list[PastAnswer]:
    """A stream's predictions at these positions. If some have thumbnails then only those, which a person can see."""
    p, place = predictions.c, {"stream_id": claim.stream_id, "model": claim.fingerprint}
    first = db.scalar(sa.select(p.number).filter_by(**place).order_by(p.number.desc()).offset(HORIZON).limit(1)) or 0
    pictured = sa.select(thumbnails.c.id).where(thumbnails.c.id == p.id).exists().label("pictured")
    own = sa.select(*_PAST_ANSWER, pictured).filter_by(**place).where(p.number >= first, p.position.in_(positions))
    # Those that were kept for their labels are no fair sample of their time.
    rows = db.execute(own.where(p.kept.is_not(True)).order_by(p.number)).all()
    return [past_answer(row) for row in [row for row in rows if row.pictured] or rows]


def past_answer(row: Any) -> PastAnswer:
    return PastAnswer(*row[: len(_PAST_ANSWER)])


def thumbnail(db: sa.Connection, owner: str | None, id: str) -> bytes:
    if jpeg := db.scalar(_with_ids(sa.select(thumbnails.c.jpeg).join(predictions), owner, [id])):
        return jpeg
    raise AcclimateError("No image is kept under this id. Only those worth reviewing are, for a time.", "not_found")


def _worded(row: Any) -> PastPrediction:
    return PastPrediction(**row._asdict(), stream=row.name or None, recorded=True, review=bool(row.review_reason))


def _with_ids(query: sa.Select[Any], owner: str | None, ids: Collection[str]) -> sa.Select[Any]:
    """The owner is asked for apart, or the planner might go through all of that owner's rows."""
    allowed = sa.select(streams.c.id).where(of_owner(owner), streams.c.id == predictions.c.stream_id)
    return query.where(predictions.c.id.in_(ids), allowed.correlate(predictions).exists())
