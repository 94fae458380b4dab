"""An answer, as callers get it from the server and from Python alike."""

from typing import Literal

from pydantic import BaseModel, Field

from .options import Options
from .rule import RuleChange

ReviewReason = Literal["blank", "novel", "uncertain", "uncalibrated"]


class HeadOpinion(BaseModel):
    domain: str | None
    label: str
    entropy: float
    score: float
    weight: float


class Prediction(BaseModel):
    id: str
    ref: str | None
    label: str
    confidence: float
    entropy: float
    probabilities: dict[str, float]
    frozen_label: str
    adapted: bool
    recorded: bool
    """Whether a server's store has it, so that it can be labelled."""
    novelty: float = 0.0
    """From 0 to 1: how unlike anything known the image is."""
    review: bool = False
    """Whether a person should look."""
    review_reason: ReviewReason | None = None
    heads: list[HeadOpinion] | None = Field(default=None, exclude_if=lambda heads: heads is None)


class Detail(Options):
    """How much an answer says."""

    top_k: int | None = Field(default=None, ge=1)
    """Give only this many of the likeliest classes."""
    explain: bool = False
    """Add each head's opinion and weight."""


class FrozenQuery(Detail, RuleChange):
    """What a prediction outside any stream can be told."""
