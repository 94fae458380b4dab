"""Queries for what is told of streams."""

from typing import Any

import sqlalchemy as sa

from ...models.schemas.identity import StreamKey
from ...models.schemas.reports import StreamReport
from ...models.streams.scorecard import Scorecard
from ...models.streams.status import Pulse, with_lost_pin
from .schema import progress, streams
from .serving import Serving
from .streams import NAMED, is_stream, no_such_stream, of_owner


def describe(db: sa.Connection, key: StreamKey, serving: Serving) -> StreamReport:
    if not (row := db.execute(_with_stats(serving).where(is_stream(key))).first()):
        raise no_such_stream(key)
    return _report(row)


def page(
    db: sa.Connection, owner: str | None, serving: Serving, after: str, limit: int
) -> tuple[list[str], str | None]:
    """In order of owner and name, and where the next page starts if there is one.

    Each report is made JSON at once. As objects, with many classes, they would stall the whole interpreter.
    """
    order = streams.c.owner, streams.c.name
    query = _with_stats(serving).where(of_owner(owner), NAMED)
    query = query.where(sa.tuple_(*order) > after.partition("/")[::2])
    rows = db.execute(query.order_by(*order).limit(limit + 1)).all()
    following = f"{rows[limit - 1].owner}/{rows[limit - 1].name}" if len(rows) > limit else None
    return [_report(row).model_dump_json() for row in rows[:limit]], following


def _with_stats(serving: Serving) -> sa.Select[*tuple[Any, ...]]:
    s, bundle = streams.c, serving.bundle_of_stream
    columns = s.owner, s.name, s.locked, s.settings, s.bundle, sa.cast(s.scorecard, sa.Text).label("scorecard")
    query = sa.select(*columns, serving.model_of_stream.label("model_name"), bundle.label("model"), progress.c.vitals)
    return query.outerjoin(progress, (progress.c.stream_id == s.id) & (progress.c.model == bundle))


def _report(row: Any) -> StreamReport:
    measures = vars(Scorecard.model_validate_json(row.scorecard).measures())
    stats, names = row.vitals or {}, ("owner", "name", "locked", "model_name", "model")
    report = StreamReport(**{name: getattr(row, name) for name in names}, **row.settings, **stats, **measures)
    status = Pulse(**stats.get("pulse", {})).applied_to(report.status)
    if report.mode == "pinned" and row.bundle not in (None, row.model):
        status = with_lost_pin(status, row.bundle)
    return report.model_copy(update={"status": status})
