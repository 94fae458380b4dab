"""Several models: each stream's model and bundle, each bundle's encoder, and the answers of shadow candidates."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "5", "4"


def upgrade() -> None:
    op.add_column("bundles", sa.Column("encoder", sa.Text))
    for name in ("model_name", "bundle"):
        op.add_column("streams", sa.Column(name, sa.Text))
    op.execute(
        "UPDATE streams SET bundle = "
        "(SELECT model FROM progress WHERE progress.stream_id = streams.id ORDER BY progress.time DESC LIMIT 1)"
    )
    for name in ("candidate", "candidate_label"):
        op.add_column("predictions", sa.Column(name, sa.Text))
    labelled = sa.column("true_label").is_not(None)
    op.create_index("predictions_labelled", "predictions", ["serial"], sqlite_where=labelled, postgresql_where=labelled)
    op.create_table(
        "comparisons",
        sa.Column("id", sa.Text, sa.ForeignKey("predictions.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("candidate", sa.Text, nullable=False),
        sa.Column("stream_id", sa.BigInteger, nullable=False),
        sa.Column("weight", sa.Double, nullable=False),
    )
    op.create_index("comparisons_by_candidate", "comparisons", ["candidate", "stream_id"])
