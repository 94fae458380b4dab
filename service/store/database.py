"""Opens the database behind a store's URL."""

from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout
from pydantic_core import to_json

from ...models.errors import AcclimateError
from .schema import FORMAT_VERSION, metadata, store_format

IN_MEMORY = "none"
# So that a database that has vanished is noticed in seconds.
_POSTGRES_OPTIONS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}


def open_database(address: str, until: ExitStack) -> sa.Engine:
    """Connects, and makes the tables if there are none. `until` closes it."""
    url = _parsed(address)
    connect = partial(sa.create_engine, url, json_serializer=lambda value: to_json(value).decode())
    if url.get_backend_name() == "sqlite":
        database = connect(poolclass=sa.StaticPool, connect_args={"check_same_thread": False})
        sa.event.listen(database, "connect", _set_up_sqlite)
    else:
        database = connect(pool_size=1, pool_pre_ping=True, connect_args=_POSTGRES_OPTIONS)
    until.callback(database.dispose)
    try:
        with database.begin() as db:
            _check_format(db)
        if url.get_backend_name() == "sqlite" and url.database:
            _lock(url, until)
            with database.connect() as db:  # only now that the file is known to be ours
                db.exec_driver_sql("PRAGMA journal_mode=WAL")
        with database.begin() as db:  # so that an earlier release refuses it
            db.execute(
                store_format.update().where(store_format.c.version < FORMAT_VERSION).values(version=FORMAT_VERSION)
            )
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        raise AcclimateError(f"Cannot open the store {_shown(url)}: {cause}. Check --store.") from None
    return database


def _parsed(address: str) -> sa.URL:
    if address.lower() in (IN_MEMORY, "sqlite:///:memory:"):
        return sa.make_url("sqlite://")
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(address)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database and not url.host:
            return url
    raise AcclimateError("--store takes sqlite:///FILE, postgresql://USER:PASSWORD@HOST/DATABASE or none.")


def _shown(url: sa.URL) -> str:
    """Without a password, which may stand in the query too."""
    return url.set(drivername=url.get_backend_name(), query={}).render_as_string(hide_password=True)


def _set_up_sqlite(connection: Any, _: object) -> None:
    # Large pages waste little on rows of a kilobyte or two.
    settings = ["page_size=16384", "synchronous=FULL", "foreign_keys=ON", "temp_store=MEMORY"]
    settings += ["wal_autocheckpoint=256", "journal_size_limit=8388608"]
    connection.executescript(";".join(f"PRAGMA {setting}" for setting in settings))


def _lock(url: sa.URL, until: ExitStack) -> None:
    """Two servers would keep taking streams from each other. SQLite's own lock would shut out backups too."""
    try:
        until.enter_context(FileLock(f"{Path(url.database or '').resolve()}.lock", timeout=0, thread_local=False))
    except Timeout:
        raise AcclimateError(f"Another server is using the store {url}. Stop it, or choose another --store.") from None


def _check_format(db: sa.Connection) -> None:
    tables, url = sa.inspect(db).get_table_names(), _shown(db.engine.url)
    if not tables:
        if db.dialect.name == "sqlite":
            db.exec_driver_sql("BEGIN")  # or its driver would commit each table on its own
        metadata.create_all(db)
        db.execute(store_format.insert().values(version=FORMAT_VERSION))
    elif store_format.name not in tables:
        raise AcclimateError(f"{url} is another program's database. Choose another --store.")
    elif (version := db.scalars(sa.select(store_format.c.version)).one()) > FORMAT_VERSION:
        raise AcclimateError(
            f"The store {url} has format {version}, and this version of Acclimate reads up to "
            f"{FORMAT_VERSION}. Upgrade Acclimate."
        )
