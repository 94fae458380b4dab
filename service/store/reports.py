"""Queries for what is told of streams."""

from typing import Any

import sqlalchemy as sa

from ...models.schemas.identity import UNNAMED, StreamKey
from ...models.schemas.reports import StreamReport
from ...models.streams.scorecard import Scorecard
from ...models.streams.status import Pulse
from .schema import progress, streams
from .streams import is_stream, no_such_stream, of_owner


def describe(db: sa.Connection, key: StreamKey, fingerprint: str) -> StreamReport:
    if not (row := db.execute(_with_stats(fingerprint).where(is_stream(key))).first()):
        raise no_such_stream(key)
    return _report(row)


def page(
    db: sa.Connection, owner: str | None, fingerprint: str, after: str, limit: int
) -> tuple[list[str], str | None]:
    """In order of owner and name, and where the next page starts if there is one.

    Each report is made JSON at once. As objects, with many classes, they would stall the whole interpreter.
    """
    order = streams.c.owner, streams.c.name
    query = _with_stats(fingerprint).where(of_owner(owner), streams.c.name != UNNAMED)
    query = query.where(sa.tuple_(*order) > after.partition("/")[::2])
    rows = db.execute(query.order_by(*order).limit(limit + 1)).all()
    following = f"{rows[limit - 1].owner}/{rows[limit - 1].name}" if len(rows) > limit else None
    return [_report(row).model_dump_json() for row in rows[:limit]], following


def _with_stats(fingerprint: str) -> sa.Select[*tuple[Any, ...]]:
    s, under_bundle = streams.c, (progress.c.stream_id == streams.c.id) & (progress.c.model == fingerprint)
    columns = s.owner, s.name, s.locked, s.settings, sa.cast(s.scorecard, sa.Text).label("scorecard")
    return sa.select(*columns, progress.c.vitals).outerjoin(progress, under_bundle)


def _report(row: Any) -> StreamReport:
    measures = vars(Scorecard.model_validate_json(row.scorecard).measures())
    stats = row.vitals or {}
    report = StreamReport(owner=row.owner, name=row.name, locked=row.locked, **row.settings, **stats, **measures)
    return report.model_copy(update={"status": Pulse(**stats.get("pulse", {})).applied_to(report.status)})
