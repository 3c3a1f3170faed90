"""A copy of the core's figures. Taking it is quick and happens on the event loop; rendering it happens off the loop."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from launchtree.core._counts import PHASES
from launchtree.core._limits import HOUR_NS, MAX_PHASES
from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Stage2
from launchtree.core._words import rank_list
from launchtree.core.compare.life._attempts import STATES
from launchtree.core.detect._kinds import kinds
from launchtree.core.measure._histograms import Histogram
from launchtree.core.measure._tallies import INTERNAL_ERROR, JobTally, Tallies
from launchtree.core.views._nodes import NodeRow
from launchtree.core.views._status import Status, statuses
from launchtree.core.views.history._store import History
from launchtree.metrics import _catalogue as catalogue
from launchtree.metrics._catalogue import Metric
from launchtree.wire._findings import SEVERITIES

MAX_SERIES = 100_000
_MOST_NODES = 100


class Buckets(NamedTuple):
    bounds: tuple[int, ...]
    counts: list[int]
    total: int


class Snapshot:
    def __init__(
        self,
        tallies: Tallies,
        stage1: Sequence[Stage1],
        stage2: Sequence[Stage2],
        most_ranks: int,
        most_series: int = MAX_SERIES,
    ) -> None:
        self.series: defaultdict[Metric, dict[tuple[str, ...], float | Buckets]] = defaultdict(dict)
        self._size = 0
        for reason, count in {
            "bad_frame": 0,
            "unreadable_checkpoint": 0,
            INTERNAL_ERROR: 0,
            **tallies.unattributed.dropped,
        }.items():
            self.set(catalogue.DROPPED, ("", reason), count)
        jobs, running = [job for stage in stage2 for job in stage.running()], statuses(stage2)
        sizes: Counter[str] = Counter(sources=0, jobs=len(jobs))
        if jobs:
            sizes["open_calls"] = sum(job.open_calls + len(job.unmatched or ()) for job in jobs)
        for name, tally in tallies.jobs.items():
            self._add_counts(name, tally)
        for name, status in running.items():
            if status.is_current or name in tallies.jobs:
                self._add_status(name, status)
        self.set(catalogue.JOBS_EVICTED, (), tallies.evicted)
        self._add_details(tallies, running, most_ranks, most_series)
        for partition in stage1:
            sizes.update(partition.cache_sizes())
        for cache, size in sizes.items():
            self.set(catalogue.CACHE_ENTRIES, (cache,), size)

    def set(self, metric: Metric, labels: tuple[str, ...], value: float | Histogram) -> None:
        if not isinstance(value, Histogram):
            self.series[metric][labels] = value
            self._size += 1
        elif any(value.counts):
            self.series[metric][labels] = Buckets(value.bounds, value.counts[:], value.total)
            self._size += len(value.counts) + 2

    def add_history(self, history: History) -> None:
        self.set(catalogue.HISTORY_RECORDS, (), len(history))
        for reason, count in history.dropped.items():
            self.set(catalogue.HISTORY_DROPPED, (reason,), count)

    def add_nodes(self, worst_first: Sequence[NodeRow]) -> None:
        for row in worst_first[:_MOST_NODES]:
            if row.findings:
                self.set(catalogue.NODE_JOBS_HIT, (row.node,), len(row.jobs_hit))
                self.set(catalogue.NODE_LOST, (row.node,), row.accelerator_hours * HOUR_NS)
            for kind, count in row.findings.items():
                self.set(catalogue.NODE_FINDINGS, (row.node, kind), count)

    def _add_details(self, tallies: Tallies, running: dict[str, Status], most_ranks: int, most_series: int) -> None:
        """Whole jobs, until the budget is spent. Among equals the oldest comes first, so that series do not flap."""

        def need(name: str) -> tuple[bool, bool]:
            status = running.get(name)
            return bool(status and status.findings), status.is_current if status else not tallies.has_ended(name)

        waiting = deque(sorted(tallies.jobs, key=need, reverse=True))
        while waiting and self._size < most_series:
            name = waiting.popleft()
            tally = tallies.jobs[name]
            self._add_measures(name, tally)
            self._add_operators(name, tally)
            self._add_ranks(name, tally, running.get(name), most_ranks)
        self.set(catalogue.JOBS_WITHOUT_DETAIL, (), len(waiting))

    def _add_counts(self, job: str, tally: JobTally) -> None:
        self.set(catalogue.FRAMES, (job,), tally.frames)
        self.set(catalogue.TREES, (job,), tally.trees)
        self.set(catalogue.LOST_FRAMES, (job,), tally.lost_frames)
        self.set(catalogue.JOB_RESTARTS, (job,), tally.restarts)
        for ranks, count in zip(("some", "all"), tally.matches, strict=True):
            self.set(catalogue.MATCHES, (job, ranks), count)
        for kind in kinds():
            self.set(catalogue.FINDINGS, (job, kind), tally.findings[kind])
        for reason, count in tally.uncompared.items():
            self.set(catalogue.UNCOMPARED, (job, reason), count)
        for kind, count in tally.events.items():
            self.set(catalogue.EVENTS, (job, kind), count)
        for reason, count in tally.dropped.items():
            self.set(catalogue.DROPPED, (job, reason), count)
        for cause, count in tally.tensor_changes.items():
            self.set(catalogue.TENSOR_CHANGES, (job, cause), count)

    def _add_measures(self, job: str, tally: JobTally) -> None:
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
        cached = []
        for phase in PHASES:
            operators = [pair for table in tally.operators.values() for pair in table[phase].items()]
            if not operators:
                continue
            cached += [pair for pair in operators if pair[1].cache_lookups]
            for name, operator in tally.operator_series[phase].read(operators).items():
                self.set(catalogue.OPERATOR_CALLS, (job, name, phase), operator.count)
                self.set(catalogue.OPERATOR_TIME, (job, name, phase), operator.total_ns)
                if operator.device_ns:
                    self.set(catalogue.OPERATOR_DEVICE_TIME, (job, name, phase), operator.device_ns)
        for name, operator in tally.cache_series.read(cached).items() if cached else ():
            self.set(catalogue.OPERATOR_CACHE_LOOKUPS, (job, name), operator.cache_lookups)
            self.set(catalogue.OPERATOR_CACHE_HITS, (job, name), operator.cache_hits)

    def _add_ranks(self, name: str, tally: JobTally, status: Status | None, most: int) -> None:
        members = status.members if status else {}
        culprits = {rank for finding in status.findings for rank in finding.ranks} if status else set()
        ranks = members.keys() | tally.waited_ns.keys()
        for rank in nlargest(most, ranks, key=lambda rank: (rank in culprits, tally.caused_ns.get(rank, 0), -rank)):
            labels = (name, str(rank))
            self.set(catalogue.RANK_WAIT, labels, tally.waited_ns.get(rank, 0))
            self.set(catalogue.RANK_CAUSED_WAIT, labels, tally.caused_ns.get(rank, 0))
            if member := members.get(rank):
                self.set(catalogue.RANK_INFO, (*labels, member.node or "", member.device or ""), 1)

    def _add_status(self, name: str, status: Status) -> None:
        attendance, findings = status.attendance, status.findings
        for state in STATES if status.state else ():
            self.set(catalogue.JOB_STATE, (name, state), int(state == status.state))
        for phase, ranks in islice(status.phases.items(), MAX_PHASES):
            self.set(catalogue.RANKS_IN_PHASE, (name, phase), ranks)
        for part, time_ns in status.time_ns.items():
            self.set(catalogue.JOB_TIME, (name, part), time_ns)
        for part, time_ns in status.step_ns.items():
            self.set(catalogue.JOB_STEP, (name, part), time_ns)
        if status.goodput is not None:
            self.set(catalogue.JOB_GOODPUT, (name,), status.goodput)
        if not status.is_current:
            return
        if attendance:
            self.set(catalogue.RANKS_REPORTING, (name,), attendance.reporting)
            self.set(catalogue.RANKS_UNCOVERED, (name,), attendance.uncovered)
            self.set(catalogue.RANKS_EXPECTED, (name,), attendance.expected)
            self.set(catalogue.OLDEST_UNFINISHED, (name,), attendance.oldest_unfinished_ns)
        counts = Counter((finding.kind, finding.severity) for finding in findings)
        for kind in kinds():
            for severity in SEVERITIES:
                self.set(catalogue.FINDINGS_OPEN, (name, kind, severity), counts[kind, severity])
        for finding in findings:
            culprits = (rank_list(finding.ranks), ", ".join(finding.nodes[:8]), finding.cause or "")
            self.set(catalogue.FINDING_INFO, (name, finding.kind, finding.severity, finding.id, *culprits), 1)
