"""Works out the statistics that a bundle of format 1 lacks."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..classifier.opinions import Opinions
from ..classifier.sources import Sources

DRAWS = 2048


def simulated_opinions(sources: Sources, mean_feature: Array, answer: Callable[[Array], Array]) -> Opinions:
    """Its validation images are gone, so draws from the sources' Gaussians stand in for them."""
    random, classes = np.random.default_rng(0), len(sources.mix)
    labels = np.arange(DRAWS) % classes
    x = sources.means[labels] + sources.spread(DRAWS, random)
    z = sources.unproject(x, mean_feature)
    typical = sources.unproject(sources.means, mean_feature)
    return Opinions.of(sources, x, answer(z), labels, answer(typical))
