"""The metrics of a cluster's processes, as one page. Summed here, one restart would look like a burst to a rate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector


def joint_exposition(processes: Mapping[str, list[Metric]], shards_up: Mapping[str, bool]) -> bytes:
    return generate_latest(_Processes(processes, shards_up))


@dataclass
class _Processes(Collector):
    processes: Mapping[str, list[Metric]]
    shards_up: Mapping[str, bool]

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("acclimate_shard_up", "1 if the shard answered this scrape.", labels=["process"])
        for name, answered in self.shards_up.items():
            up.add_metric([name], answered)
        joint: dict[str, Metric] = {up.name: up}
        for process, families in self.processes.items():
            for family in families:
                if family.type == "info":  # the same in all
                    joint[family.name] = family
                    continue
                whole = joint.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                whole.samples += [s._replace(labels=s.labels | {"process": process}) for s in family.samples]
        return iter(joint.values())
