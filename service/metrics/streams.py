"""The metrics of single streams. Their number is bounded, and the streams in the worst state come first."""

import heapq
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self, get_args

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...models.arrays import Array
from ...models.schemas.identity import UNNAMED, StreamKey
from ...models.schemas.measures import Measures
from ...models.schemas.stats import StreamStats
from ...models.schemas.status import Level, Status
from ...models.streams.status import SHIFTED, Pulse

MAX_STREAMS = 200
MAX_DETAILED = 20  # streams, with series for their heads and classes
MAX_PARTS = 8  # heads or classes of a stream
FORGET_SECONDS = 7 * 86_400  # of silence

# Fields of a stream's stats and measures.
_STATS = {
    "images": "Images answered under this bundle.",
    "entropy": "Recent mean entropy of the answers, in nats.",
    "shift": "How far recent images lie from the nearest source domain, beyond chance.",
    "estimated_accuracy": "An estimate, with no labels, of the method's recent accuracy.",
    "disagreement": "Recent share of the method's answers that differ from the frozen model's.",
    "variety": "Effective number of classes among the method's recent answers.",
    "frozen_variety": "Effective number of classes among the frozen model's recent answers.",
    "fallen_back": "1 while labels show that adapting does harm, and the frozen model answers.",
    "review_rate": "Recent share of the answers that were sent to a person.",
    "blank_rate": "Recent share of the images that were blank.",
    "novel_rate": "Recent share of the images that were unlike any class.",
    "labels": "Labelled images.",
    "refused_labels": "Images whose label named a class that the bundle lacks.",
    "accuracy": "Accuracy of the stream's method on its labelled images.",
    "frozen_accuracy": "Accuracy of the frozen model on the same images.",
    "recent_accuracy": "Accuracy of the stream's method on its last 200 labels.",
    "recent_frozen_accuracy": "Accuracy of the frozen model on the same images.",
    "balanced_accuracy": "Mean recall of the stream's method over the labelled classes.",
    "frozen_balanced_accuracy": "Mean recall of the frozen model on the same images.",
}
_BOUNDED = {
    "estimated_accuracy_range": "Where the method's recent accuracy probably lies, with no labels.",
    "measured_accuracy": "The method's accuracy and its 95% interval, from labels drawn with known chances.",
    "measured_gain": "The method's accuracy less the frozen model's, likewise.",
}
_LEVELS = get_args(Level)
_PARTS = {
    "head_weight": ("domain", "Recent mean weight of the heaviest heads. The pooled head's domain is empty."),
    "head_entropy": ("domain", "Recent mean entropy of those heads, in nats."),
    "predicted_share": ("class", "Recent share of the method's commonest answers."),
    "frozen_predicted_share": ("class", "Recent share of the frozen model's commonest answers."),
    "recall": ("class", "Recall of the stream's method, for the classes where it is lowest."),
    "frozen_recall": ("class", "Recall of the frozen model, for the same classes."),
}


@dataclass(frozen=True, slots=True)
class MetricsSnapshot:
    """The little that is kept of every stream, in memory or not."""

    key: StreamKey
    model: str | None
    time: float
    stats: dict[str, float | None]
    parts: dict[str, dict[str, float]]
    bounded: dict[str, dict[str, float]]
    last_status: Status
    pulse: Pulse
    severities: tuple[float, ...]  # harm, shift, collapse, low estimated and low labelled accuracy

    @classmethod
    def of(
        cls,
        key: StreamKey,
        model: str | None,
        heads: Sequence[str | None],
        stats: StreamStats,
        measures: Measures,
        pulse: Pulse,
    ) -> Self:
        weights, entropies = stats.head_weights or [], stats.head_entropies or []
        heaviest = heapq.nlargest(MAX_PARTS, range(len(weights)), weights.__getitem__)
        recalls = (
            (c.recall, c.frozen_recall or 0, name) for name, c in measures.classes.items() if c.recall is not None
        )
        weakest = heapq.nsmallest(MAX_PARTS, recalls)
        parts = {
            "head_weight": {heads[h] or "": weights[h] for h in heaviest},
            "head_entropy": {heads[h] or "": entropies[h] for h in heaviest},
            "predicted_share": stats.predicted_classes,
            "frozen_predicted_share": stats.frozen_predicted_classes,
            "recall": {name: recall for recall, _, name in weakest},
            "frozen_recall": {name: recall for _, recall, name in weakest},
        }
        both = vars(stats) | vars(measures)
        values = {name: both[name] for name in _STATS}
        bounded = {
            "estimated_accuracy_range": dict(zip(("low", "high"), stats.estimated_accuracy_range or (), strict=False)),
            "measured_accuracy": dict(stats.evidence.accuracy or ()),
            "measured_gain": dict(stats.evidence.gain or ()),
        }
        severities = _severities(stats, measures.labels)
        return cls(key, model, time.monotonic(), values, parts, bounded, stats.status, pulse, severities)

    def moved_on(self, images: int, pulse: Pulse) -> Self:
        return replace(self, time=time.monotonic(), stats=self.stats | {"images": images}, pulse=pulse)

    @property
    def labels(self) -> dict[str, str]:
        name = UNNAMED if self.key.unnamed else self.key.name
        return {"owner": self.key.owner, "stream": name} | ({"model": self.model} if self.model else {})

    @property
    def status(self) -> Status:
        return self.pulse.applied_to(self.last_status)


def _severities(stats: StreamStats, labels: int) -> tuple[float, ...]:
    """Each passes 1 where a stream is unwell, as in the alert rules. A young stream's stats count for less."""
    seen, labelled = min(1, stats.images / 256), min(1, labels / 100)
    estimated, adapted, frozen = (
        1 if share is None else share
        for share in (stats.estimated_accuracy, stats.recent_accuracy, stats.recent_frozen_accuracy)
    )
    return (
        1.01 * stats.fallen_back + labelled * max(0, frozen - adapted),
        seen * (stats.shift or 0) / SHIFTED,
        seen * 0.6 * (stats.frozen_variety or 1) / (stats.variety or 1),
        seen * (1 - estimated) / 0.3,
        labelled * (1 - adapted) / 0.3,
    )


class MetricsSnapshots:
    def __init__(self) -> None:
        self._snapshots: OrderedDict[StreamKey, MetricsSnapshot] = OrderedDict()

    def keep(self, snapshot: MetricsSnapshot) -> None:
        self.drop(snapshot.key)
        self._snapshots[snapshot.key] = snapshot

    def drop(self, key: StreamKey) -> None:
        self._snapshots.pop(key, None)

    def current(self) -> "StreamGauges":
        """A copy, with the latest used first, which another thread can read."""
        while self._snapshots and next(iter(self._snapshots.values())).time < time.monotonic() - FORGET_SECONDS:
            self._snapshots.popitem(last=False)
        return StreamGauges(list(reversed(self._snapshots.values())))


class StreamGauges(Collector):
    def __init__(self, snapshots: list[MetricsSnapshot], hidden: Array | int = 0) -> None:
        self._snapshots = snapshots
        self._hidden = hidden + np.zeros(2 + len(_LEVELS), int)  # the tally of the snapshots that were cut

    @classmethod
    def joined(cls, parts: Sequence["StreamGauges"]) -> "StreamGauges":
        return cls([snapshot for part in parts for snapshot in part._snapshots], sum(part._hidden for part in parts))

    def cut(self) -> "StreamGauges":
        """Keeps the worst by each severity, then the second worst by each, and so on; but all the unwell first."""
        severities = _severities_of(self._snapshots)
        rankings = np.argsort(-severities, axis=0, kind="stable")[:MAX_STREAMS]
        unwell = np.take_along_axis(severities, rankings, axis=0) > 1
        in_turn = dict.fromkeys([*rankings[unwell].tolist(), *rankings[~unwell].tolist()])
        kept = list(islice(in_turn, MAX_STREAMS))
        return StreamGauges(
            [self._snapshots[i] for i in kept], self._hidden + _tally(np.delete(severities, kept, axis=0))
        )

    def exposition(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        cut = self.cut()
        shown, left_out = cut._snapshots, cut._hidden[2:].sum()
        harmed, shifted, *by_level = cut._hidden + _tally(_severities_of(shown))
        yield GaugeMetricFamily("acclimate_streams_fallen_back", "Streams that have fallen back.", value=harmed)
        yield GaugeMetricFamily("acclimate_streams_shifted", "Streams whose shift is over 5.", value=shifted)
        yield GaugeMetricFamily("acclimate_streams_left_out", "Active streams with no series.", value=left_out)
        gauge = GaugeMetricFamily("acclimate_streams_by_status", "Active streams at each level.", labels=["level"])
        for level, count in zip(_LEVELS, by_level, strict=True):
            gauge.add_metric([level], count)
        yield gauge
        for name, meaning in _STATS.items():
            yield _gauge(name, meaning, ((s.labels, value) for s in shown if (value := s.stats[name]) is not None))
        yield _by("level", "status", "1 at the stream's level.", ((s, {s.status.level: 1}) for s in shown))
        reasons = ((s, {str(reason.code): 1.0 for reason in s.status.reasons}) for s in shown)
        yield _by("code", "status_reason", "1 for each reason of the stream's status.", reasons)
        for name, meaning in _BOUNDED.items():
            yield _by("bound", name, meaning, ((s, s.bounded[name]) for s in shown))
        for name, (label, meaning) in _PARTS.items():
            yield _by(label, name, meaning, ((s, s.parts[name]) for s in shown[:MAX_DETAILED]))


def _by(label: str, name: str, meaning: str, values: Iterable[tuple[MetricsSnapshot, dict[str, float]]]) -> Metric:
    return _gauge(name, meaning, ((s.labels | {label: part}, own[part]) for s, own in values for part in own))


def _gauge(name: str, meaning: str, series: Iterable[tuple[dict[str, str], float]]) -> Metric:
    gauge = GaugeMetricFamily(f"acclimate_stream_{name}", meaning)
    for labels, value in series:
        gauge.add_sample(gauge.name, labels, value)
    return gauge


def _severities_of(snapshots: Sequence[MetricsSnapshot]) -> Array:
    """[N, 6]. The last is the status's level, which passes 1 from `watch` up."""
    return np.array([(*s.severities, _LEVELS.index(s.status.level)) for s in snapshots]).reshape(-1, 6)


def _tally(severities: Array) -> Array:
    """The streams that are harmed, those that are shifted, and those at each level."""
    return np.array(
        [*(severities[:, :2] > 1).sum(0), *np.bincount(severities[:, -1].astype(int), minlength=len(_LEVELS))]
    )
