"""The settings that say how heads are weighed."""

import math
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from .options import Options

Selection = Literal["pem", "csm", "l2sm", "nnm", "uniform", "pooled"]
Mix = Literal["probabilities", "logits"]
# JSON has no infinity, so it is written as a word.
Gamma = Annotated[
    float,
    Field(ge=0),
    PlainSerializer(lambda gamma: "inf" if gamma == math.inf else gamma, float | str, when_used="json"),
]


class Rule(Options):
    selection: Selection = "pem"
    gamma: Gamma = 1.0
    mix: Mix = "probabilities"


class RuleChange(Options):
    """Departures from the bundle's own rule."""

    selection: Selection | None = None
    """How heads are scored. By default, as training chose."""
    gamma: Gamma | None = None
    """0 weighs all heads alike; `inf` takes the best alone. By default, as training chose."""
    mix: Mix | None = None
    """Whether heads are mixed after the softmax (the default) or before it."""

    def applied_to(self, rule: Rule) -> Rule:
        changes = {name: value for name, _ in rule if (value := getattr(self, name)) is not None}
        return rule.model_copy(update=changes) if changes else rule
