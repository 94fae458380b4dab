"""What Prometheus scrapes."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from ..models.bundle import Manifest
from .session import Session
from .store.writer import Store

MAX_STREAMS = 100
"""Only the most recently used streams have series of their own, which keeps their number bounded."""

# Fields of a stream's vitals and measures.
_STREAM_GAUGES = {
    "images": "Images answered under this bundle.",
    "updates": "Updates since the last reset.",
    "entropy": "Recent mean entropy of the answers, in nats.",
    "shift": "How far recent images lie from the nearest source domain, beyond chance.",
    "estimated_accuracy": "An estimate, with no labels, of the method's recent accuracy.",
    "disagreement": "Recent share of the method's answers that differ from the frozen model's.",
    "fallen_back": "1 while labels show that adapting does harm, and the frozen model answers.",
    "labels": "Labelled images.",
    "accuracy": "Accuracy of the stream's method on its labelled images.",
    "frozen_accuracy": "Accuracy of the frozen model on the same images.",
    "balanced_accuracy": "Mean recall of the stream's method over the labelled classes.",
    "frozen_balanced_accuracy": "Mean recall of the frozen model on the same images.",
}


class Metrics:
    def __init__(self, manifest: Manifest, store: Store) -> None:
        self._manifest = manifest
        self._registry = registry = CollectorRegistry()
        self.requests = Counter(
            "acclimate_requests", "HTTP requests.", ["method", "route", "status"], registry=registry
        )
        self.latency = Histogram(
            "acclimate_request_duration_seconds", "Time to answer a request.", ["route"], registry=registry
        )
        self.batch_size = Histogram(
            "acclimate_batch_size",
            "Images in a run of the encoder.",
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        self.labels = Counter("acclimate_labels", "Labels received.", ["status"], registry=registry)
        self.unrecorded = Counter(
            "acclimate_unrecorded_predictions", "Answers that a failing store did not take.", registry=registry
        )
        lag = Gauge("acclimate_store_lag_seconds", "Age of the store's oldest uncommitted job.", registry=registry)
        lag.set_function(lambda: store.lag)

    def exposition(self, sessions: list[Session]) -> bytes:
        return generate_latest(self._registry) + generate_latest(_Gauges(self._manifest, sessions))


class _Gauges(Collector):
    def __init__(self, manifest: Manifest, sessions: list[Session]) -> None:
        self._manifest = manifest
        self._sessions = sessions

    def collect(self) -> Iterator[Metric]:
        identity = {"fingerprint": self._manifest.fingerprint, "backbone": self._manifest.backbone}
        yield InfoMetricFamily("acclimate_bundle", "The bundle being served.", value=identity)
        sessions = self._sessions
        yield GaugeMetricFamily("acclimate_streams_in_memory", "Streams in memory.", value=len(sessions))

        shown = [
            ([session.key.owner, session.key.name], dict(session.vitals) | dict(session.measures))
            for session in sessions[:MAX_STREAMS]
        ]
        for name, meaning in _STREAM_GAUGES.items():
            gauge = GaugeMetricFamily(f"acclimate_stream_{name}", meaning, labels=["owner", "stream"])
            for labels, values in shown:
                if values[name] is not None:
                    gauge.add_metric(labels, values[name])
            yield gauge
        weights = GaugeMetricFamily(
            "acclimate_stream_head_weight",
            "Recent mean weight of each head. The pooled head's domain is empty.",
            labels=["owner", "stream", "domain"],
        )
        for labels, values in shown:
            for domain, weight in zip(self._manifest.heads, values["head_weights"] or [], strict=False):
                weights.add_metric([*labels, domain or ""], weight)
        yield weights
