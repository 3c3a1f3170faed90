"""A copy of the core's figures. Taking it is quick and happens on the event loop; rendering it happens off the loop."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from launchtree.core._stage1 import Stage1
from launchtree.core._tallies import Histogram, Tallies
from launchtree.metrics import _catalogue as catalogue
from launchtree.metrics._catalogue import Metric


class Buckets(NamedTuple):
    bounds: tuple[int, ...]
    counts: list[int]
    total: int


class Snapshot:
    def __init__(self) -> None:
        self.series: defaultdict[Metric, dict[tuple[str, ...], float | Buckets]] = defaultdict(dict)

    def set(self, metric: Metric, labels: tuple[str, ...], value: float | Histogram) -> None:
        if not isinstance(value, Histogram):
            self.series[metric][labels] = value
        elif any(value.counts):
            self.series[metric][labels] = Buckets(value.bounds, value.counts[:], value.total)

    def add_tallies(self, tallies: Tallies) -> None:
        for reason, count in {"bad_frame": 0, **tallies.unattributed.dropped}.items():
            self.set(catalogue.DROPPED, ("", reason), count)
        for job, tally in tallies.jobs.items():
            self.set(catalogue.FRAMES, (job,), tally.frames)
            self.set(catalogue.TREES, (job,), tally.trees)
            self.set(catalogue.LOST_FRAMES, (job,), tally.lost_frames)
            for kind, count in tally.events.items():
                self.set(catalogue.EVENTS, (job, kind), count)
            for reason, count in tally.dropped.items():
                self.set(catalogue.DROPPED, (job, reason), count)
            for key, collective in tally.collectives.items():
                labels = (job, *key)
                self.set(catalogue.COLLECTIVES, labels, collective.count)
                self.set(catalogue.COLLECTIVE_BYTES, labels, collective.bytes)
                self.set(catalogue.LAUNCH_TIME, labels, collective.launch)
                self.set(catalogue.QUEUE_DELAY, labels, collective.queue)
                self.set(catalogue.DEVICE_TIME, labels, collective.device)
                self.set(catalogue.TREE_TASKS, labels, collective.tasks)

    def add_caches(self, partitions: Iterable[Stage1]) -> None:
        sizes: Counter[str] = Counter(sources=0)
        for partition in partitions:
            sizes.update(partition.cache_sizes())
        for cache, size in sizes.items():
            self.set(catalogue.CACHE_ENTRIES, (cache,), size)
