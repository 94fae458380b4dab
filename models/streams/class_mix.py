"""What is known of the shares of the classes at a site."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator

from ..arrays import Array
from ..errors import AcclimateError, unknown

LEAST_SHARE = 1e-3  # of an even one: a class that the user does not expect is unlikely, and not impossible
_NAMED = ("even", "sources")
_EXAMPLE = 'Give even, sources, or shares by class, such as {"defective": 0.01} or defective:1%'


def _as_typed(value: object) -> object:
    """Takes a command line's text too: JSON, or pairs of class and share."""
    if isinstance(value, str):
        if (text := value.strip()).lower() in _NAMED:
            return text.lower()
        if text.lower() == "null":
            return None
        if len(value := dict(pairs := _pairs(text))) < len(pairs):
            raise ValueError("a class is named twice. Name each once")
    if value is None:
        return None
    if not isinstance(value, dict) or not value:
        raise ValueError(_EXAMPLE)
    shares = {str(name): _share(share) for name, share in value.items()}
    if any("%" in str(share) for share in value.values()) and sum(shares.values()) > 1.05:
        raise ValueError("the shares add up to over 100%. Give all as percentages, or all as counts")
    return shares


def _pairs(text: str) -> list[tuple[str, str]]:
    if text.startswith("{"):
        try:
            return json.loads(text, object_pairs_hook=list)
        except (ValueError, RecursionError):
            raise ValueError(_EXAMPLE) from None
    pairs = [re.fullmatch(r"(.+)[:=]([^:=]+)", part) for part in text.split(",")]
    if not all(pairs):
        raise ValueError(_EXAMPLE)
    return [(pair[1].strip(), pair[2]) for pair in pairs if pair]


def _share(share: object) -> float:
    text = str(share).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = np.nan
    if not 0 <= number < 1e18:
        raise ValueError(f"{text[:40]!r} is not a share. Give a number of at least 0, such as 0.01 or 1%")
    return number


ExpectedMix = Annotated[dict[str, float] | Literal["even", "sources"] | None, BeforeValidator(_as_typed)]


def check_expected_mix(expected: ExpectedMix, classes: list[str]) -> None:
    if not isinstance(expected, dict):
        return
    if strangers := expected.keys() - set(classes):
        raise AcclimateError(f"expected_mix: {unknown('class', min(strangers)[:100], classes)}")
    total = sum(expected.values())
    if len(expected) < len(classes) and total > 1.01:
        raise AcclimateError(
            f"expected_mix names only some classes, and their shares add up to {total:g}. "
            "Give shares between 0 and 1, such as 0.05 or 5%, or name every class."
        )
    if len(expected) == len(classes) and not total:
        raise AcclimateError("expected_mix gives every class a share of 0. Give at least one a share.")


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
