"""Renders a snapshot in Prometheus' text format."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from launchtree.metrics._catalogue import CATALOGUE
from launchtree.metrics._snapshot import Buckets, Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _SnapshotCollector(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        for metric in CATALOGUE:
            series, per_unit = self._snapshot.series[metric], metric.per_unit
            if metric.type == "histogram":
                histograms = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
                for labels, value in series.items():
                    assert isinstance(value, Buckets)
                    bounds = [*(repr(bound / per_unit) for bound in value.bounds), "+Inf"]
                    buckets = list(zip(bounds, accumulate(value.counts), strict=True))
                    histograms.add_metric(labels, buckets, value.total / per_unit)
                yield histograms
            else:
                kind = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
                family = kind(metric.name, metric.help, labels=metric.labels)
                for labels, value in series.items():
                    assert not isinstance(value, Buckets)
                    family.add_metric(labels, value / per_unit)
                yield family


def render(snapshot: Snapshot) -> bytes:
    registry = CollectorRegistry()
    registry.register(_SnapshotCollector(snapshot))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
