"""An answer, as callers get it from the server and from Python alike."""

from pydantic import BaseModel, Field

from .options import Options
from .rule import RuleChange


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
    heads: list[HeadOpinion] | None = Field(default=None, exclude_if=lambda heads: heads is None)


class Detail(Options):
    """How much an answer says."""

    top_k: int | None = Field(default=None, ge=1)
    """Give only this many of the likeliest classes."""
    explain: bool = False
    """Add each head's opinion and weight."""


class FrozenQuery(Detail, RuleChange):
    """What a prediction outside any stream can be told."""
