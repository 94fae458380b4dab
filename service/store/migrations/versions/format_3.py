"""Predictions expire by their time, whatever their order. A stream with an empty owner has been deleted."""

from alembic import op

revision, down_revision = "3", "2"


def upgrade() -> None:
    op.create_index("predictions_by_time", "predictions", ["time"])
