"""A copy of the core's figures. Taking it is quick and happens on the event loop; rendering it happens off the loop."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import nlargest
from typing import NamedTuple

from launchtree.core._job import Context, Job
from launchtree.core._limits import MAX_OPERATORS
from launchtree.core._operator_tallies import Names, over_ranks
from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.core._tallies import Histogram, JobTally, Tallies
from launchtree.core._waits import oldest_unfinished_ns
from launchtree.core._words import rank_list
from launchtree.metrics import _catalogue as catalogue
from launchtree.metrics._catalogue import Metric

_KINDS = ("straggler", "hang", "mismatch", "slow_network", "tensor_changed")


class Buckets(NamedTuple):
    bounds: tuple[int, ...]
    counts: list[int]
    total: int


class Snapshot:
    def __init__(self, tallies: Tallies, stage1: Sequence[Stage1], stage2: Sequence[Stage2], most_ranks: int) -> None:
        self.series: defaultdict[Metric, dict[tuple[str, ...], float | Buckets]] = defaultdict(dict)
        for reason, count in {
            "bad_frame": 0,
            "unreadable_checkpoint": 0,
            "internal_error": 0,
            **tallies.unattributed.dropped,
        }.items():
            self.set(catalogue.DROPPED, ("", reason), count)
        attempts: defaultdict[str, list[tuple[Job, Context]]] = defaultdict(list)
        sizes: Counter[str] = Counter(sources=0, jobs=0)
        for stage in stage2:
            for job in stage.running():
                attempts[job.name].append((job, stage.context(job)))
                sizes.update(jobs=1, open_calls=job.open_calls)
        for name, tally in tallies.jobs.items():
            self._add_tally(name, tally)
            self._add_operators(name, tally)
            self._add_ranks(name, tally, [job for job, _ in attempts.get(name, ())], most_ranks)
            if name in attempts:
                self._add_state(name, attempts[name])
        for partition in stage1:
            sizes.update(partition.cache_sizes())
        for cache, size in sizes.items():
            self.set(catalogue.CACHE_ENTRIES, (cache,), size)

    def set(self, metric: Metric, labels: tuple[str, ...], value: float | Histogram) -> None:
        if not isinstance(value, Histogram):
            self.series[metric][labels] = value
        elif any(value.counts):
            self.series[metric][labels] = Buckets(value.bounds, value.counts[:], value.total)

    def _add_tally(self, job: str, tally: JobTally) -> None:
        self.set(catalogue.FRAMES, (job,), tally.frames)
        self.set(catalogue.TREES, (job,), tally.trees)
        self.set(catalogue.LOST_FRAMES, (job,), tally.lost_frames)
        for ranks, count in zip(("some", "all"), tally.matches, strict=True):
            self.set(catalogue.MATCHES, (job, ranks), count)
        for kind in _KINDS:
            self.set(catalogue.FINDINGS, (job, kind), tally.findings[kind])
        for kind, count in tally.events.items():
            self.set(catalogue.EVENTS, (job, kind), count)
        for reason, count in tally.dropped.items():
            self.set(catalogue.DROPPED, (job, reason), count)
        for cause, count in tally.tensor_changes.items():
            self.set(catalogue.TENSOR_CHANGES, (job, cause), count)
        for model, parts in tally.step_parts.items():
            for part, histogram in parts.items():
                self.set(catalogue.STEP_TIME, (job, model, part), histogram)
        for key, collective in tally.collectives.items():
            labels = (job, *key)
            self.set(catalogue.COLLECTIVES, labels, collective.count)
            self.set(catalogue.COLLECTIVE_BYTES, labels, collective.bytes)
            self.set(catalogue.LAUNCH_TIME, labels, collective.launch)
            self.set(catalogue.QUEUE_DELAY, labels, collective.queue)
            self.set(catalogue.DEVICE_TIME, labels, collective.device)
            self.set(catalogue.TREE_TASKS, labels, collective.tasks)
            self.set(catalogue.TRANSFER_TIME, labels, collective.transfer)
            self.set(catalogue.ALGORITHM_BANDWIDTH, labels, collective.algorithm_bandwidth)
            self.set(catalogue.BUS_BANDWIDTH, labels, collective.bus_bandwidth)

    def _add_operators(self, job: str, tally: JobTally) -> None:
        caches = Names(MAX_OPERATORS)
        for phase, names in over_ranks(tally.operators.values()).items():
            for name, operator in names.items():
                self.set(catalogue.OPERATOR_CALLS, (job, name, phase), operator.count)
                self.set(catalogue.OPERATOR_TIME, (job, name, phase), operator.total_ns)
                if operator.device_ns:
                    self.set(catalogue.OPERATOR_DEVICE_TIME, (job, name, phase), operator.device_ns)
                if operator.cache_lookups:
                    caches[name].add(operator)
        for name, operator in caches.items():
            self.set(catalogue.OPERATOR_CACHE_LOOKUPS, (job, name), operator.cache_lookups)
            self.set(catalogue.OPERATOR_CACHE_HITS, (job, name), operator.cache_hits)

    def _add_ranks(self, name: str, tally: JobTally, attempts: list[Job], most: int) -> None:
        members = {rank: member for job in attempts for rank, member in job.members.items()}
        culprits = {rank for job in attempts for finding in job.findings.values() for rank in finding.ranks}
        ranks = members.keys() | tally.waited_ns.keys()
        for rank in nlargest(most, ranks, key=lambda rank: (rank in culprits, tally.caused_ns.get(rank, 0), -rank)):
            labels = (name, str(rank))
            self.set(catalogue.RANK_WAIT, labels, tally.waited_ns.get(rank, 0))
            self.set(catalogue.RANK_CAUSED_WAIT, labels, tally.caused_ns.get(rank, 0))
            if member := members.get(rank):
                self.set(catalogue.RANK_INFO, (*labels, member.node or "", member.device or ""), 1)

    def _add_state(self, name: str, attempts: list[tuple[Job, Context]]) -> None:
        job, context = attempts[-1]
        reporting = [m for m in job.members.values() if m.ended is None and not context.is_silent(m)]
        uncovered = sum(member.uncovered for member in reporting)
        self.set(catalogue.RANKS_REPORTING, (name,), len(reporting) - uncovered)
        self.set(catalogue.RANKS_UNCOVERED, (name,), uncovered)
        self.set(catalogue.RANKS_EXPECTED, (name,), max(job.world_size, len(job.members)))
        self.set(catalogue.OLDEST_UNFINISHED, (name,), max(map(oldest_unfinished_ns, reporting), default=0))
        findings = [finding for job, _ in attempts for finding in job.findings.values()]
        counts = Counter((finding.kind, finding.severity) for finding in findings)
        for kind in _KINDS:
            for severity in ("warning", "critical"):
                self.set(catalogue.FINDINGS_OPEN, (name, kind, severity), counts[kind, severity])
        for finding in findings:
            culprits = (rank_list(finding.ranks), ", ".join(finding.nodes[:8]), finding.cause or "")
            self.set(catalogue.FINDING_INFO, (name, finding.kind, finding.severity, finding.id, *culprits), 1)
