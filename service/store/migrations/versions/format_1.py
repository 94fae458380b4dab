"""The tables of release 0.1.0."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "1", None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.bulk_insert(op.create_table("store_format", *_required(version=sa.Integer)), [{"version": 1}])
    op.create_table("bundles", sa.Column("model", sa.Text, primary_key=True), *_required(classes=sa.JSON))
    op.create_table(
        "streams",
        sa.Column("id", serial, primary_key=True),
        *_required(owner=sa.Text, name=sa.Text, slot=sa.BigInteger),
        *_required(settings=sa.JSON, scorecard=sa.JSON, locked=sa.Boolean),
        sa.UniqueConstraint("owner", "name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "progress",
        *_stream_and_model(),
        *_required(epoch=sa.BigInteger, events=sa.BigInteger, vitals=sa.JSON, time=sa.Double, size=sa.BigInteger),
        sa.PrimaryKeyConstraint("stream_id", "model"),
    )
    op.create_table(
        "snapshots",
        *_stream_and_model(),
        *_required(events=sa.BigInteger, settings=sa.JSON, state=sa.LargeBinary),
        sa.PrimaryKeyConstraint("stream_id", "model"),
    )
    op.create_table(
        "predictions",
        sa.Column("serial", serial, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        *_stream_and_model(),
        *_required(number=sa.BigInteger, position=sa.BigInteger, time=sa.Double, size=sa.Integer),
        sa.Column("ref", sa.Text),
        sa.Column("ref_hash", sa.LargeBinary),
        *_required(label=sa.Text, adapted_label=sa.Text, frozen_label=sa.Text),
        sa.Column("true_label", sa.Text),
        *_required(adapted=sa.Boolean, confidence=sa.Double, entropy=sa.Double),
        *_required(probabilities=sa.JSON, features=sa.LargeBinary),
        *(sa.Column(name, sa.LargeBinary) for name in ("retry_hash", "request_digest", "reply")),
        sa.UniqueConstraint("stream_id", "model", "number"),
        sa.Index("predictions_by_stream", "stream_id", "serial"),
        sa.Index("predictions_by_ref", "ref_hash", "stream_id"),
        sa.Index("predictions_by_retry", "retry_hash", "stream_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "changes",
        *_stream_and_model(),
        *_required(number=sa.BigInteger, time=sa.Double, kind=sa.Text, detail=sa.JSON),
        sa.Column("features", sa.LargeBinary),
        sa.PrimaryKeyConstraint("stream_id", "model", "number"),
    )


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _stream_and_model() -> list[sa.Column[Any]]:
    stream = sa.ForeignKey("streams.id", ondelete="CASCADE")
    return [
        sa.Column("stream_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), stream, nullable=False),
        *_required(model=sa.Text),
    ]
