"""The objectives by name. `contract.py` says what one is."""

from collections.abc import Callable
from functools import partial

from .causirl import CausIRL
from .cdann import CDANN
from .condcad import domain_contrast
from .contract import Objective, Outputs, Sizes, Step
from .fish import Fish
from .groupdro import GroupDRO
from .iga import IGA
from .mldg import MLDG
from .penalties import Penalised, coral, invariance, mmd, over_pairs, risk_variance, spread
from .sandmask import SANDMask
from .trm import TRM

__all__ = ["OBJECTIVES", "OWN_STEP", "WARMING_UP", "Objective", "Outputs", "Sizes", "Step", "new_objective"]

# Each with its default weight. Those are DomainBed's, but for `vrex`, which follows a strong cue at their 10, and
# for `sandmask`, which masks everything at their 1.
OBJECTIVES: dict[str, tuple[Callable[[float, Sizes], Objective], float]] = {
    "erm": (Objective, 0),
    "coral": (partial(Penalised, [over_pairs(coral)]), 1),
    "mmd": (partial(Penalised, [over_pairs(mmd)]), 1),
    "groupdro": (GroupDRO, 0.01),
    "vrex": (partial(Penalised, [risk_variance]), 3e3),
    "irm": (partial(Penalised, [invariance]), 100),
    "ib-erm": (partial(Penalised, [spread]), 100),
    "ib-irm": (partial(Penalised, [invariance, spread]), 100),
    "cdann": (CDANN, 1),
    "arm": (Objective, 0),  # it changes the encoder, and not the loss
    "trm": (TRM, 1e-4),
    "mldg": (MLDG, 1),
    "fish": (Fish, 0.5),
    "iga": (IGA, 1e3),
    "sandmask": (SANDMask, 0.5),
    "condcad": (partial(Penalised, [domain_contrast]), 0.1),
    "causirl": (CausIRL, 1),
}
# With the share of the model's rate that is left after the warm-up. At the full rate a variance's noise wipes out
# the features, and at less IRM only rescales its logits.
WARMING_UP = {"vrex": 0.1, "irm": 1, "ib-erm": 0.1, "ib-irm": 0.1}
OWN_STEP = ("trm", "mldg", "fish", "iga", "sandmask")  # their step is not the descent of `forward`'s loss


def new_objective(name: str, weight: float | None, sizes: Sizes) -> Objective:
    kind, default = OBJECTIVES[name]
    return kind(default if weight is None else weight, sizes)
