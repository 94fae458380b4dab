"""Choosing a stream's past predictions for a person to label."""

from dataclasses import dataclass
from functools import partial

from ...models.schemas.reports import PastPrediction, ReviewRequest
from ..engine.engine import Engine
from ..engine.session import Session
from ..store import predictions
from .streams import OnStream


@dataclass(frozen=True)
class Review(OnStream[list[PastPrediction]]):
    request: ReviewRequest

    async def _in_turn(self, engine: Engine) -> list[PastPrediction]:
        host, key = engine.host, self.key
        claim, positions = await host.sessions.change(engine.bundle, key, Session.candidates)
        candidates = await host.store.read(key, predictions.candidates, claim, positions)
        step = partial(Session.review, candidates=candidates, request=self.request)
        return await host.store.read(key, predictions.in_order, await host.sessions.change(engine.bundle, key, step))
