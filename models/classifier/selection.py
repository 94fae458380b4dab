"""How the heads' opinions of an image are weighed."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PlainSerializer

from ..arrays import Array, log, softmax
from ..schemas.options import Options

Selection = Literal["pem", "csm", "l2sm", "nnm", "uniform", "pooled"]
Mix = Literal["probabilities", "logits"]
# JSON has no infinity, so it is written as a word.
Gamma = Annotated[
    float,
    Field(ge=0),
    PlainSerializer(lambda gamma: "inf" if gamma == np.inf else gamma, float | str, when_used="json"),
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


def soft_weights(scores: Array, rule: Rule) -> Array:
    """w ∝ score^−γ, from scores [N, H] where lower is better. The last head is the pooled one."""
    if rule.selection == "pooled":
        weights = np.zeros_like(scores)
        weights[:, -1] = 1
        return weights
    excess = log(scores.astype(np.float64))  # floored, since a saturated head has entropy 0
    excess -= excess.min(-1, keepdims=True)
    # A huge γ acts as ∞ does: the best head takes all, and equals share.
    return softmax(-min(rule.gamma, 1e30) * excess).astype(np.float32)
