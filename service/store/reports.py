"""Queries for what is told of streams."""

import re
import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ...models.errors import AcclimateError
from ...models.schemas.history import StreamHistory
from ...models.schemas.identity import LOCAL, SEQUENCE, StreamKey
from ...models.schemas.reports import StreamReport
from ...models.schemas.status import Level
from ...models.streams.scorecard import Scorecard
from ...models.streams.status import LEVEL_STEP, LEVELS, Pulse, severity_of, with_lost_model, with_lost_pin
from . import history
from .schema import progress, streams
from .serving import Serving
from .sharding import ShardAssignment
from .streams import NAMED, is_stream, no_such_stream, of_owner

_s = streams.c


@dataclass(frozen=True)
class Listing:
    after: str = ""
    limit: int = 100
    search: str = ""
    worst_first: bool = False


@dataclass(frozen=True)
class Page:
    reports: list[str]  # as JSON: as objects, with many classes, they would stall the whole interpreter
    next: str | None
    counts: dict[Level, int] | None  # of all that were found, if they are sorted by their status


def describe(db: sa.Connection, key: StreamKey, serving: Serving) -> StreamReport:
    if not (row := db.execute(_with_stats(serving).where(is_stream(key))).first()):
        raise no_such_stream(key)
    return _report(row, serving)


def history_of(db: sa.Connection, key: StreamKey, serving: Serving) -> StreamHistory:
    row = db.execute(_with_stats(serving).add_columns(_s.id, progress.c.time).where(is_stream(key))).one()
    return history.of_stream(db, row.id, row.vitals or {}, row.time)


def page(db: sa.Connection, owner: str | None, serving: Serving, listing: Listing) -> Page:
    """In order of owner and name, within each severity if the worst come first."""
    found, text, severity = of_owner(owner) & NAMED, listing.search.strip().lower(), _severity(serving)
    if text:
        of_owners = sa.func.lower(_s.owner).contains(text, autoescape=True) & (_s.owner != LOCAL)
        found &= sa.func.lower(_s.name).contains(text, autoescape=True) | (of_owners if owner is None else sa.false())
    order = [*[-severity] * listing.worst_first, _s.owner, _s.name]
    places = sa.select(_s.id, *order).where(found).order_by(*order).limit(listing.limit + 1)
    rows = db.execute(places.where(sa.tuple_(*order) > _place(listing)) if listing.after else places).all()
    ids = [row.id for row in rows[: listing.limit]]
    by_id = {row.id: row for row in db.execute(_with_stats(serving).add_columns(_s.id).where(_s.id.in_(ids)))}
    reports = [_report(by_id[id], serving).model_dump_json() for id in ids if id in by_id]
    following = "/".join(map(str, rows[-2][1:])) if len(rows) > listing.limit else None
    return Page(reports, following, _counts(db, found, severity) if listing.worst_first else None)


def in_trouble(db: sa.Connection, shard: ShardAssignment) -> set[StreamKey]:
    found = sa.select(_s.owner, _s.name).where(
        of_owner(None), shard.holds(_s.slot), _s.severity >= severity_of("trouble")
    )
    return {StreamKey(*row) for row in db.execute(found)}


def count_silent(db: sa.Connection, shard: ShardAssignment) -> int:
    lasting = of_owner(None) & shard.holds(_s.slot) & ~_s.name.startswith(SEQUENCE)
    return db.scalars(sa.select(sa.func.count()).where(lasting, _s.silent_at < time.time())).one()


def _place(listing: Listing) -> tuple[Any, ...]:
    if not listing.worst_first:
        return listing.after.partition("/")[::2]
    severity, _, rest = listing.after.partition("/")
    if not re.fullmatch(r"-?[0-9]{1,4}", severity):
        raise AcclimateError(
            "`after` is not the `next` of a list that was sorted by status. Start from its first page."
        )
    return int(severity), *rest.partition("/")[::2]


def _severity(serving: Serving) -> sa.ColumnElement[int]:
    """The stored one, but for what `_report` adds to a status: silence, and the loss of its bundle or model."""
    pinned, watch = _s.settings["mode"].as_string() == "pinned", severity_of("watch")
    if_lost = sa.case((pinned, severity_of("trouble")), else_=severity_of("unknown"))
    silent = (_s.silent_at < time.time()) & (_s.severity < watch)
    orphaned = serving.model_of_stream.not_in(serving.current), severity_of("trouble")
    return sa.case(orphaned, (_s.bundle.not_in(serving.at_hand), if_lost), (silent, watch), else_=_s.severity)


def _counts(db: sa.Connection, found: sa.ColumnElement[bool], severity: sa.ColumnElement[int]) -> dict[Level, int]:
    each, counts = sa.select(severity.label("severity")).where(found).subquery().c.severity, dict.fromkeys(LEVELS, 0)
    for value, count in db.execute(sa.select(each, sa.func.count()).group_by(each)):
        counts[LEVELS[value // LEVEL_STEP]] += count
    return counts


def _with_stats(serving: Serving) -> sa.Select[*tuple[Any, ...]]:
    s, bundle = streams.c, serving.bundle_of_stream
    columns = s.owner, s.name, s.locked, s.settings, s.bundle, sa.cast(s.scorecard, sa.Text).label("scorecard")
    query = sa.select(*columns, serving.model_of_stream.label("model_name"), bundle.label("model"), progress.c.vitals)
    return query.outerjoin(progress, (progress.c.stream_id == s.id) & (progress.c.model == bundle))


def _report(row: Any, serving: Serving) -> StreamReport:
    measures = vars(Scorecard.model_validate_json(row.scorecard).measures())
    stats, names = row.vitals or {}, ("owner", "name", "locked", "model_name", "model")
    report = StreamReport(**{name: getattr(row, name) for name in names}, **row.settings, **stats, **measures)
    status = Pulse(**stats.get("pulse", {})).applied_to(report.status)
    if report.mode == "pinned" and row.bundle not in (None, row.model):
        status = with_lost_pin(status, row.bundle)
    if row.model_name not in serving.current:
        status = with_lost_model(row.model_name)
    return report.model_copy(update={"status": status})
