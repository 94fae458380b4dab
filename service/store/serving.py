"""What is being served, as the store's queries need to know it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from .schema import streams


@dataclass(frozen=True)
class Serving:
    current: Mapping[str, str]  # each model's bundle, the default model's first
    at_hand: Collection[str]  # every bundle that can be loaded

    @property
    def model_of_stream(self) -> sa.ColumnElement[str]:
        return sa.func.coalesce(streams.c.model_name, next(iter(self.current), ""))

    @property
    def bundle_of_stream(self) -> sa.ColumnElement[str]:
        """A stream stays under its last bundle until it is next used, unless that bundle is gone."""
        of_model = sa.case({"": "", **self.current}, value=self.model_of_stream)
        return sa.case((streams.c.bundle.in_(self.at_hand), streams.c.bundle), else_=of_model)


def bundles_of_streams(db: sa.Connection) -> set[str]:
    return set(db.scalars(sa.select(streams.c.bundle).distinct()))
