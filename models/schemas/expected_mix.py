"""The class shares that a user expects at a site, as they may be typed."""

import json
import math
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from ..errors import AcclimateError, unknown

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
        number = math.nan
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
