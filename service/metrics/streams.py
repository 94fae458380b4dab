"""The metrics of single streams. Their number is bounded, and the streams in the worst state come first."""

import heapq
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...models.identity import StreamKey
from ...models.scorecard import Measures
from ...models.vitals import Vitals

MAX_STREAMS = 200
MAX_DETAILED = 20  # streams, with series for their heads and classes
MAX_PARTS = 8  # heads or classes of a stream
FORGET_SECONDS = 7 * 86_400  # of silence

# Fields of a stream's vitals and measures.
_SIGNS = {
    "images": "Images answered under this bundle.",
    "entropy": "Recent mean entropy of the answers, in nats.",
    "shift": "How far recent images lie from the nearest source domain, beyond chance.",
    "estimated_accuracy": "An estimate, with no labels, of the method's recent accuracy.",
    "disagreement": "Recent share of the method's answers that differ from the frozen model's.",
    "variety": "Effective number of classes among the method's recent answers.",
    "frozen_variety": "Effective number of classes among the frozen model's recent answers.",
    "fallen_back": "1 while labels show that adapting does harm, and the frozen model answers.",
    "labels": "Labelled images.",
    "accuracy": "Accuracy of the stream's method on its labelled images.",
    "frozen_accuracy": "Accuracy of the frozen model on the same images.",
    "recent_accuracy": "Accuracy of the stream's method on its last 200 labels.",
    "recent_frozen_accuracy": "Accuracy of the frozen model on the same images.",
    "balanced_accuracy": "Mean recall of the stream's method over the labelled classes.",
    "frozen_balanced_accuracy": "Mean recall of the frozen model on the same images.",
}
_PARTS = {
    "head_weight": ("domain", "Recent mean weight of the heaviest heads. The pooled head's domain is empty."),
    "head_entropy": ("domain", "Recent mean entropy of those heads, in nats."),
    "predicted_share": ("class", "Recent share of the method's commonest answers."),
    "frozen_predicted_share": ("class", "Recent share of the frozen model's commonest answers."),
    "recall": ("class", "Recall of the stream's method, for the classes where it is lowest."),
    "frozen_recall": ("class", "Recall of the frozen model, for the same classes."),
}


@dataclass(frozen=True, slots=True)
class Card:
    """The little that is kept of every stream, in memory or not."""

    key: StreamKey
    time: float
    signs: dict[str, float | None]
    parts: dict[str, dict[str, float]]
    worries: tuple[float, ...]  # one for each way of being unwell; higher is worse

    @classmethod
    def of(cls, key: StreamKey, heads: Sequence[str | None], vitals: Vitals, measures: Measures) -> "Card":
        weights, entropies = vitals.head_weights or [], vitals.head_entropies or []
        heaviest = heapq.nlargest(MAX_PARTS, range(len(weights)), weights.__getitem__)
        recalls = (
            (c.recall, c.frozen_recall or 0, name) for name, c in measures.classes.items() if c.recall is not None
        )
        weakest = heapq.nsmallest(MAX_PARTS, recalls)
        parts = {
            "head_weight": {heads[h] or "": weights[h] for h in heaviest},
            "head_entropy": {heads[h] or "": entropies[h] for h in heaviest},
            "predicted_share": vitals.predicted_classes,
            "frozen_predicted_share": vitals.frozen_predicted_classes,
            "recall": {name: recall for recall, _, name in weakest},
            "frozen_recall": {name: recall for _, recall, name in weakest},
        }
        worries = (
            vitals.fallen_back + (vitals.recent_frozen_accuracy or 0) - (vitals.recent_accuracy or 0),
            vitals.shift or 0,
            (vitals.frozen_variety or 1) / (vitals.variety or 1),
            *(-1 if share is None else -share for share in (vitals.estimated_accuracy, vitals.recent_accuracy)),
        )
        both = vars(vitals) | vars(measures)
        return cls(key, time.monotonic(), {name: both[name] for name in _SIGNS}, parts, worries)


class Cards:
    def __init__(self) -> None:
        self._cards: OrderedDict[StreamKey, Card] = OrderedDict()

    def keep(self, card: Card) -> None:
        self.drop(card.key)
        self._cards[card.key] = card

    def drop(self, key: StreamKey) -> None:
        self._cards.pop(key, None)

    def current(self) -> "StreamGauges":
        """A copy, which another thread can read."""
        while self._cards and next(iter(self._cards.values())).time < time.monotonic() - FORGET_SECONDS:
            self._cards.popitem(last=False)
        return StreamGauges(list(self._cards.values()))


class StreamGauges(Collector):
    def __init__(self, cards: list[Card]) -> None:
        self._cards = cards

    def exposition(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        shown = self._worst_first()
        left_out = len(self._cards) - len(shown)
        yield GaugeMetricFamily("acclimate_streams_left_out", "Active streams with no series.", value=left_out)
        for name, meaning in _SIGNS.items():
            gauge = GaugeMetricFamily(f"acclimate_stream_{name}", meaning, labels=["owner", "stream"])
            for card in shown:
                if (value := card.signs[name]) is not None:
                    gauge.add_metric([card.key.owner, card.key.name], value)
            yield gauge
        for name, (label, meaning) in _PARTS.items():
            gauge = GaugeMetricFamily(f"acclimate_stream_{name}", meaning, labels=["owner", "stream", label])
            for card in shown[:MAX_DETAILED]:
                for part, value in card.parts[name].items():
                    gauge.add_metric([card.key.owner, card.key.name, part], value)
            yield gauge

    def _worst_first(self) -> list[Card]:
        """The worst by each worry, then the second worst by each, and so on. Among equals, the latest used."""
        latest_first = self._cards[::-1]
        rankings = np.argsort(-np.array([card.worries for card in latest_first]), axis=0, kind="stable")
        in_turn = dict.fromkeys(chain.from_iterable(rankings[:MAX_STREAMS].tolist()))
        return [latest_first[i] for i in islice(in_turn, MAX_STREAMS)]
