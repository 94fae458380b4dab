"""A stream's accuracy and gain, from the draws that have their labels."""

import math

import numpy as np

from ...arrays import Array
from ...schemas.evidence import Comparison, Evidence, Interval, Verdict
from ..labels import NO_LABEL
from .betting import interval
from .measure import Draws

SLIGHT = 0.02  # a gain or loss within this is not worth more labels
MOST_ADVISED = 500  # labels


def evidence_of(draws: Draws) -> Evidence:
    if not (known := draws.labels != NO_LABEL).any():
        return Evidence()
    labels, owed = (len(np.unique(draws.positions[which])) for which in (known, ~known))
    wins = draws.weights * ((draws.adapted == draws.labels).astype(float) - (draws.frozen == draws.labels))
    at_stake, reach = draws.weights * (~known & (draws.adapted != draws.frozen)), float(draws.ceilings[:, 1].max())
    gain = _between(*(interval(wins + sign * at_stake, np.ones(len(draws)), -reach, reach) for sign in (-1, 1)))
    narrower = f" Labelling the rest of earlier rounds would narrow this: the sample has {owed}." * bool(owed)
    return Evidence(
        labels=labels,
        accuracy=accuracy_of(draws, draws.adapted),
        frozen_accuracy=accuracy_of(draws, draws.frozen),
        gain=gain,
        verdict=_verdict(gain),
        summary=_summary("Adapting", gain, labels) + narrower,
    )


def comparison_of(candidate: str, wins: Array, weights: Array) -> Comparison:
    """`wins` [N] are 1 where only the candidate was right, and −1 where only the other was.

    Each image was drawn among some share of a stream's images, outside which the two agree. That share is its weight.
    """
    if not len(wins):
        return Comparison(candidate=candidate)
    gain = interval(wins * weights, np.ones(len(wins)), -float(weights.max()), float(weights.max()))
    summary = _summary("The candidate", gain, len(wins), whose="the candidate's")
    return Comparison(candidate=candidate, labels=len(wins), gain=gain, verdict=_verdict(gain), summary=summary)


def accuracy_of(draws: Draws, answers: Array) -> Interval:
    right, unknown = answers == draws.labels, draws.labels == NO_LABEL
    return _between(
        *(interval(own, draws.weights, 0, 1, float(draws.ceilings.max())) for own in (right, right | unknown))
    )


def _between(worst: Interval, best: Interval) -> Interval:
    return Interval(value=(worst.value + best.value) / 2, low=worst.low, high=best.high)


def _verdict(gain: Interval) -> Verdict:
    return "helps" if gain.low > 0 else "harms" if gain.high < 0 else "undecided"


def _summary(what: str, gain: Interval, labels: int, whose: str = "the") -> str:
    low, high = math.floor(100 * gain.low), math.ceil(100 * gain.high)
    if gain.low > 0:
        return f"{what} gains {low or 'up'} to {high} points here."
    if gain.high < 0:
        return f"{what} loses {-high or 'up'} to {-low} points here."
    if max(-gain.low, gain.high) <= SLIGHT:
        return f"{what} changes the accuracy by at most {100 * SLIGHT:.0f} points here."
    # An interval narrows with the root of the labels. It must leave 0 behind, or else fit within the slight.
    margin = gain.value - gain.low if gain.value > 0 else gain.high - gain.value
    more = labels * ((margin / max(abs(gain.value), SLIGHT)) ** 2 - 1)
    advice = f"about {10 * max(1, math.ceil(more / 10))}" if more < MOST_ADVISED else f"over {MOST_ADVISED}"
    advice = advice if labels >= 20 else "about 40"  # too few to tell how many it will take
    return f"Undecided: label {advice} more. So far {whose} gain lies between {low:+} and {high:+} points."
