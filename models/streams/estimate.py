"""A guess at a stream's accuracy with no labels, and how far off it may be."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..classifier.bundle import Bundle

# The shift score, for each component, at which confidence keeps half of its lead over chance.
HALF_MEANING = 1.4
GREATEST_DOUBT = 0.42  # each way, under an endless shift
SAMPLING = 1.645  # standard errors, for 90%


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    range: tuple[float, float]

    @classmethod
    def of(cls, bundle: Bundle, vouched: float, shift: float, images: float) -> Self | None:
        """From the share of some images' answers that the frozen model vouches for, and their shift score."""
        if not bundle.manifest.validation:
            return None
        classes, components = bundle.sources.means.shape
        lost = shift / (shift + HALF_MEANING * components)
        accuracy = vouched - lost * max(0.0, vouched - 1 / classes)
        # The share is of a sample, and so was the threshold that it rests on. Neither is ever certain.
        scarcity = 1 / images + 1 / bundle.manifest.validation.samples
        variance = (accuracy * (1 - accuracy) + scarcity) * scarcity
        # Even a slight shift can cost several points unseen, so the doubt grows fastest at first.
        doubt = float(np.hypot(SAMPLING * variance**0.5, GREATEST_DOUBT * lost ** (1 / 3)))
        return cls(accuracy, (max(0.0, accuracy - doubt), min(1.0, accuracy + doubt)))
