"""Review: what sent a prediction to a person, refused labels, labelled predictions that are kept, and thumbnails."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "4", "3"


def upgrade() -> None:
    op.add_column("predictions", sa.Column("novelty", sa.Double, nullable=False, server_default="0"))
    op.add_column("predictions", sa.Column("review_reason", sa.Text))
    for name in ("refused", "kept"):
        op.add_column("predictions", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    for name in ("kept_size", "thumbnail_size"):
        op.add_column("progress", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    expiring = ~sa.column("kept", sa.Boolean)
    op.drop_index("predictions_by_time")
    op.create_index("predictions_by_time", "predictions", ["time"], sqlite_where=expiring, postgresql_where=expiring)
    op.create_index("predictions_by_keeping", "predictions", ["stream_id", "kept", "serial"])
    op.create_table(
        "thumbnails",
        sa.Column("serial", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.Text, sa.ForeignKey("predictions.id", ondelete="CASCADE"), nullable=False, unique=True),
        sa.Column("stream_id", sa.BigInteger, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("jpeg", sa.LargeBinary, nullable=False),
    )
    op.create_index("thumbnails_by_stream", "thumbnails", ["stream_id", "serial"])
