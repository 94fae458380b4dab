"""Alembic's migrations. A revision's id is the format's number, which `store_format` also holds for old releases."""
