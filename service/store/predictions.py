"""Jobs that find past predictions."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ...models.schemas.identity import UNNAMED, OwnerScope, StreamKey
from ...models.schemas.reports import Label, PastPrediction
from .schema import bundles, indexed, predictions, streams

# Built once, since the Python client's every request runs it.
_BY_RETRY_KEY = (
    sa.select(predictions.c.request_digest, predictions.c.reply)
    .join(streams)
    .where(
        *(column == sa.bindparam(column.name) for column in (streams.c.owner, streams.c.name, predictions.c.retry_hash))
    )
)


def register_bundle(db: sa.Connection, model: str, classes: list[str]) -> dict[str, set[str]]:
    """Returns the classes of every bundle that the store has seen, since labels can come for any."""
    if not db.execute(bundles.select().filter_by(model=model)).first():
        db.execute(bundles.insert().values(model=model, classes=classes))
    return {row.model: set(row.classes) for row in db.execute(bundles.select())}


def named_by(db: sa.Connection, scope: OwnerScope, labels: Sequence[Label]) -> list[Any]:
    """Each label's row, or None. A `ref` that was sent more than once means its latest prediction."""
    p = predictions.c
    by_id = _of(scope.only).where(p.id == sa.bindparam("id"))
    by_ref = _of(scope.owner).where(p.ref_hash == sa.bindparam("ref"), streams.c.name == sa.bindparam("name"))
    latest = by_ref.order_by(p.serial.desc()).limit(1)
    return [
        db.execute(latest, {"ref": indexed(label.ref), "name": label.stream or UNNAMED}).first()
        if label.id is None
        else db.execute(by_id, {"id": label.id}).first()
        for label in labels
    ]


def earlier_reply(db: sa.Connection, key: StreamKey, retry_key: str) -> Any:
    """The row that holds the reply to a request with this retry key, or None."""
    return db.execute(_BY_RETRY_KEY, {"owner": key.owner, "name": key.name, "retry_hash": indexed(retry_key)}).first()


def page(
    db: sa.Connection, owner: str | None, id: str | None, stream: str | None, ref: str | None, after: int, limit: int
) -> tuple[list[PastPrediction], int | None]:
    """Oldest first, and where the next page starts if there is one."""
    query = _of(owner).where(predictions.c.serial > after).order_by(predictions.c.serial).limit(limit + 1)
    for column, wanted in ((predictions.c.id, id), (streams.c.name, stream), (predictions.c.ref_hash, indexed(ref))):
        if wanted is not None:
            query = query.where(column == wanted)
    rows = db.execute(query).all()
    found = [PastPrediction(**row._asdict(), stream=row.name or None, recorded=True) for row in rows[:limit]]
    return found, rows[limit - 1].serial if len(rows) > limit else None


def _of(owner: str | None) -> sa.Select[Any]:
    everyone = sa.select(predictions, streams.c.owner, streams.c.name).join(streams)
    return everyone if owner is None else everyone.where(streams.c.owner == owner)
