"""What a stream can be told."""

from typing import Literal

from pydantic import Field

from .selection import RuleChange

MethodName = Literal["frozen", "retrain-heads"]
DEFAULT_METHOD: MethodName = "retrain-heads"


class StreamSettings(RuleChange):
    method: MethodName = DEFAULT_METHOD
    """How the stream learns. A change of method forgets what was learnt."""
    batch: int = Field(default=32, ge=1, le=256)
    """Retraining: images between updates."""
    steps: int = Field(default=1, ge=1, le=10)
    """Retraining: Adam steps in an update."""
    rate: float | None = Field(default=None, gt=0, le=1)
    """Retraining: Adam's rate. By default, the method's own."""
