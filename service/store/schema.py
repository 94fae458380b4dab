"""The store's tables, and opening a database that holds them."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import BaseFileLock, FileLock, Timeout

from ...models.errors import AcclimateError

FORMAT_VERSION = 1

metadata = sa.MetaData()
_Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _stream_and_model() -> list[sa.Column[Any]]:
    """Learnt state belongs to a stream under one bundle's fingerprint."""
    return [
        sa.Column("stream_id", sa.ForeignKey("streams.id", ondelete="CASCADE"), nullable=False),
        sa.Column("model", sa.Text, nullable=False),
    ]


store_format = sa.Table("store_format", metadata, sa.Column("version", sa.Integer, nullable=False))

bundles = sa.Table(
    "bundles",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("classes", sa.JSON, nullable=False),
)

streams = sa.Table(
    "streams",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("scorecard", sa.JSON, nullable=False),
    sa.UniqueConstraint("owner", "name"),
    sqlite_autoincrement=True,  # a deleted stream's id must not come back
)

# Apart from the snapshots, since this row changes with every request.
progress = sa.Table(
    "progress",
    metadata,
    *_stream_and_model(),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("events", sa.BigInteger, nullable=False),
    sa.Column("vitals", sa.JSON, nullable=False),
    sa.PrimaryKeyConstraint("stream_id", "model"),
)

snapshots = sa.Table(
    "snapshots",
    metadata,
    *_stream_and_model(),
    sa.Column("events", sa.BigInteger, nullable=False),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
    sa.PrimaryKeyConstraint("stream_id", "model"),
)

# Predictions and changes are a stream's events. They share one numbering.
predictions = sa.Table(
    "predictions",
    metadata,
    sa.Column("serial", _Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    *_stream_and_model(),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("ref", sa.Text),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("adapted_label", sa.Text, nullable=False),
    sa.Column("frozen_label", sa.Text, nullable=False),
    sa.Column("true_label", sa.Text),
    sa.Column("adapted", sa.Boolean, nullable=False),
    sa.Column("confidence", sa.Double, nullable=False),
    sa.Column("entropy", sa.Double, nullable=False),
    sa.Column("probabilities", sa.JSON, nullable=False),
    sa.Column("features", sa.LargeBinary, nullable=False),
    sa.UniqueConstraint("stream_id", "model", "number"),
    sa.Index("predictions_by_stream", "stream_id", "serial"),
    sa.Index("predictions_by_ref", "ref", "stream_id"),
    sqlite_autoincrement=True,
)

changes = sa.Table(
    "changes",
    metadata,
    *_stream_and_model(),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("detail", sa.JSON, nullable=False),
    sa.Column("features", sa.LargeBinary),
    sa.PrimaryKeyConstraint("stream_id", "model", "number"),
)


def open_database(url: str) -> sa.Engine:
    """Connects, and makes the tables if there are none."""
    if not url.startswith("sqlite:///"):
        raise AcclimateError("The store must be a SQLite URL, such as sqlite:///acclimate.db.")
    database = sa.create_engine(url, poolclass=sa.StaticPool, connect_args={"check_same_thread": False})
    sa.event.listen(database, "connect", _set_up_sqlite)
    try:
        with database.begin() as db:
            _check_format(db, url)
        with database.connect() as db:  # only now that the file is known to be ours
            db.exec_driver_sql("PRAGMA journal_mode=WAL")
    except sa.exc.DBAPIError as error:
        raise AcclimateError(f"Cannot open the store {url}: {error.orig}. Choose another --store.") from error
    return database


def lock_for_one_server(database: sa.Engine) -> BaseFileLock:
    """Two servers would keep taking streams from each other. SQLite's own lock would shut out backups too."""
    lock = FileLock(f"{Path(database.url.database or '').resolve()}.lock", thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise AcclimateError(
            f"Another server is using the store {database.url}. Stop it, or choose another --store."
        ) from None
    return lock


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.executescript("PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")


def _check_format(db: sa.Connection, url: str) -> None:
    tables = sa.inspect(db).get_table_names()
    if not tables:
        db.exec_driver_sql("BEGIN")  # or SQLite's driver would commit each table on its own
        metadata.create_all(db)
        db.execute(store_format.insert().values(version=FORMAT_VERSION))
    elif store_format.name not in tables:
        raise AcclimateError(f"{url} is another program's database. Choose another --store.")
    elif (version := db.scalars(sa.select(store_format.c.version)).one()) > FORMAT_VERSION:
        raise AcclimateError(
            f"The store {url} has format {version}, and this version of Acclimate reads up to "
            f"{FORMAT_VERSION}. Upgrade Acclimate."
        )
