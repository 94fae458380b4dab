"""The one judgement of a stream. Commands, console, metrics and alerts show it, and hold no thresholds."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, get_args

from ..schemas.evidence import Interval
from ..schemas.stats import Basis, Served, StreamStats
from ..schemas.status import Code, Level, Reason, Status

ENOUGH_IMAGES, ENOUGH_LABELS = 32, 20
LOW_ACCURACY = 0.8  # of the accuracy on validation
USUAL_ACCURACY = 0.9  # in its place, for a model that was imported with no labelled images
SHIFTED = 5.0
COLLAPSED = 0.6  # of the frozen model's variety
COLLAPSE_SHOWS_AFTER = 256  # images
MANY, MOST = 0.2, 0.5  # of the recent images
LEAST_SILENCE = 3600  # seconds
UNUSUAL_SILENCE = 3  # times the stream's longest pause
PAUSE_HALF_LIFE = 30 * 86_400  # seconds
LEVELS: tuple[Level, ...] = get_args(Level)
LEVEL_STEP, ACCURACY_STEPS = 100, 20  # of a severity. Severities are stored, so the first must not change.

Finding = tuple[Level, Code, str]
Measured = tuple[Interval, Basis] | None


@dataclass(frozen=True)
class Facts:
    """What the judgement needs beyond a stream's stats."""

    images: int  # since it started or was reset
    site_labels: int  # since its site last changed
    measured: Measured  # the accuracy of the answers that clients get, by the latest labels
    glimpsed: Measured  # the same, by too few to judge it
    adapts: bool
    withheld: bool  # clients get the frozen model's answers
    validation_accuracy: float | None
    has_reference: bool
    contradicting: int  # labels
    contradicted_class: str | None  # of `expected_mix`
    uncalibrated: bool
    steady: bool  # its latest images are like its site's

    @property
    def floor(self) -> float:
        """Below this, an accuracy is low."""
        return LOW_ACCURACY * (self.validation_accuracy or USUAL_ACCURACY)

    @property
    def judged(self) -> Measured:
        if not self.glimpsed:
            return self.measured
        accuracy, basis = self.glimpsed
        proven_low = basis == "sample" and accuracy.high < self.floor
        # Labels that teach end the warning of a shift. The few that measure beside them must not make a bad site ok.
        seems_low = self.site_labels >= ENOUGH_LABELS and accuracy.value < self.floor
        return self.glimpsed if proven_low or seems_low else None


def status_of(stats: StreamStats, facts: Facts) -> Status:
    enough = facts.images >= ENOUGH_IMAGES
    findings = [*_from_labels(stats, facts), *(_from_images(stats, facts) if enough else ())]
    return _with(Status(level="ok" if enough else "unknown"), findings)


def served_by(stats: StreamStats, facts: Facts) -> Served:
    served = Served(answers="frozen" if facts.withheld else "adapted")
    guess, bounds = stats.estimated_accuracy, stats.estimated_accuracy_range
    if facts.judged:
        served.accuracy, served.basis = facts.judged
    elif facts.glimpsed and bounds and facts.glimpsed[0].high < bounds[0]:  # they refute the estimate
        served.accuracy, served.basis = facts.glimpsed
    # The estimate is of the method's own answers, which clients may not get.
    elif guess is not None and bounds and facts.images >= ENOUGH_IMAGES and not (facts.adapts and facts.withheld):
        served.accuracy, served.basis = Interval(value=guess, low=bounds[0], high=bounds[1]), "estimate"
    return served


def severity_of(level: Level, served: Served | None = None) -> int:
    """Orders streams: by their level, and within it by how often their answers are wrong, in coarse steps."""
    wrong = 1 - served.accuracy.value if served and served.accuracy else 0.0
    return LEVEL_STEP * LEVELS.index(level) + round(ACCURACY_STEPS * wrong)


@dataclass(frozen=True)
class Pulse:
    """When a served stream's images come. Silence is the one reason that arises while nothing happens."""

    last: float | None = None  # by the clock
    longest_pause: float = 0.0

    def beaten(self) -> Self:
        pause = max(0.0, (now := time.time()) - (self.last or now))
        return type(self)(now, max(pause, self.longest_pause * 0.5 ** (pause / PAUSE_HALF_LIFE)))

    @property
    def silent_at(self) -> float | None:
        return self.last and self.last + max(LEAST_SILENCE, UNUSUAL_SILENCE * self.longest_pause)

    def applied_to(self, status: Status) -> Status:
        if not (self.last and self.silent_at) or time.time() < self.silent_at:
            return status
        seconds = time.time() - self.last
        span = f"{seconds / 86_400:.0f} days" if seconds >= 2 * 86_400 else f"{seconds / 3600:.1f} hours"
        message = f"No image has come for {span}. Check the camera and its connection, or delete the stream."
        return _with(status, [("watch", "silent", message)])


def with_lost_pin(status: Status, approved: str) -> Status:
    message = (
        f"It was pinned under the bundle {approved}, which this server lacks, so its answers are not the approved "
        "ones. Serve that bundle again, or set the mode to live and pin it anew."
    )
    return _with(Status(level=status.level), [("trouble", "pin_lost", message)], then=status.reasons)


def with_lost_model(model: str) -> Status:
    message = f"It belongs to the model {model!r}, which this server lacks. Deploy that model, or delete the stream."
    return _with(Status(), [("trouble", "model_lost", message)])


def _with(status: Status, findings: list[Finding], then: Sequence[Reason] = ()) -> Status:
    rank = LEVELS.index
    findings = sorted(findings, key=lambda finding: -rank(finding[0]))
    level = max([status.level, *(level for level, _, _ in findings)], key=rank)
    found = [Reason(code=code, message=text) for _, code, text in findings]
    return Status(level=level, reasons=[*status.reasons, *found, *then])


def _from_labels(stats: StreamStats, facts: Facts) -> Iterator[Finding]:
    if facts.contradicting:
        message = (
            f"The last {facts.contradicting} labels agree with the answers no more than by chance. If a sheet has "
            "slipped by a row or a class, withdraw its labels. If they are right, the model is failing on these "
            "images, and the stream learns from them."
        )
        yield "trouble", "contradicting_labels", message
    against = f", against {facts.validation_accuracy:.0%} on validation" if facts.validation_accuracy else ""
    if facts.judged and (accuracy := facts.judged[0]).value < facts.floor:
        message = (
            f"The latest labels put the accuracy at {accuracy.low:.0%} to {accuracy.high:.0%}{against}. "
            "Label 30 images that review chooses to teach, and measure again on later images."
        )
        yield "trouble" if accuracy.high < facts.floor else "watch", "low_accuracy", message
    if stats.fallen_back:
        message = (
            "Labels show that adapting does harm, so the frozen model answers. If they are wrong, or are only of its "
            "mistakes, withdraw them. Otherwise reset the stream, which forgets all that it has learnt."
        )
        yield "trouble", "harm", message
    elif stats.evidence.verdict == "harms":
        yield "trouble", "harm", f"{stats.evidence.summary} Set the mode to shadow, so that the frozen model answers."
    if facts.contradicted_class is not None:
        message = (
            f"The labels contradict expected_mix, most of all for {facts.contradicted_class!r}, so the stream goes by "
            "the labels. Correct expected_mix, or remove it."
        )
        yield "watch", "contradicted_mix", message
    if facts.uncalibrated:
        message = (
            "No answer passes, since the labels from this site do not yet prove that any meet max_error. "
            "Label more images that review chooses to measure, or raise max_error."
            if facts.steady
            else "No answer passes, since the site seems to be changing. If it stays so, label a new review."
        )
        yield "watch", "uncalibrated", message


def _from_images(stats: StreamStats, facts: Facts) -> Iterator[Finding]:
    if (blank := stats.blank_rate or 0) > MANY:
        message = f"{blank:.0%} of the recent images are blank. Check the lens, the light and the cable."
        yield "trouble" if blank > MOST else "watch", "many_blank", message
    if (novel := stats.novel_rate or 0) > MANY:
        message = f"{novel:.0%} of the recent images are unlike any class. Look at them, and label a new class as such."
        yield "trouble" if novel > MOST else "watch", "many_novel", message
    narrow = (stats.variety or 1) < COLLAPSED * (stats.frozen_variety or 1)
    if narrow and facts.images >= COLLAPSE_SHOWS_AFTER and stats.evidence.verdict != "helps":
        message = "It answers with far fewer classes than the frozen model. Set the mode to shadow, and label a review."
        yield "trouble", "collapse", message
    if not facts.has_reference and facts.site_labels < ENOUGH_LABELS:
        message = (
            "The model was imported with no reference, so this stream has no shift and no estimated accuracy. "
            "Label 30 images that review chooses, or import it again with --reference."
        )
        yield "unknown", "no_reference", message
    if (stats.shift or 0) > SHIFTED and facts.site_labels < ENOUGH_LABELS:
        message = "Its images are unlike the training images, so its accuracy is unknown. Label 30 that review chooses."
        if stats.recent_accuracy is not None:
            message += f" Only {facts.site_labels} of its labels are of images like its latest ones."
        yield "watch", "unlabelled_shift", message
