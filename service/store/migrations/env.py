"""Runs inside the caller's transaction, so all revisions are applied or none."""

from alembic import context

context.configure(context.config.attributes["connection"])
context.run_migrations()
