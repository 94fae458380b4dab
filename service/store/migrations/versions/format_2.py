"""The tables stay. A stream's state has a new form, to which it is upgraded as it is loaded."""

revision, down_revision = "2", "1"


def upgrade() -> None:
    pass
