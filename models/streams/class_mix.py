"""What is known of the shares of the classes at a site."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array
from ..schemas.expected_mix import ExpectedMix

LEAST_SHARE = 1e-3  # of an even one: a class that the user does not expect is unlikely, and not impossible


@dataclass(frozen=True)
class ClassMix:
    shares: Array  # [C]
    certainty: float  # from 0, where the shares are only a guess, to 1

    @classmethod
    def of(cls, expected: ExpectedMix, classes: list[str], source_mix: Array) -> Self:
        """Classes that the user left out share the rest as they do in the sources."""
        if expected == "even":
            return cls(np.full_like(source_mix, 1 / len(classes)), 1.0)
        if expected == "sources":
            return cls(source_mix, 1.0)
        # A mix that was set under a bundle with other classes says nothing of these.
        if expected is None or not expected.keys() <= set(classes):
            return cls(source_mix, 0.0)
        shares = np.array([expected.get(name, np.nan) for name in classes])
        unnamed = np.isnan(shares)
        shares[unnamed] = max(0, 1 - np.nansum(shares)) * source_mix[unnamed] / source_mix[unnamed].sum()
        shares = np.maximum(shares / shares.sum(), LEAST_SHARE / len(classes))
        return cls((shares / shares.sum()).astype(np.float32), 1.0)
