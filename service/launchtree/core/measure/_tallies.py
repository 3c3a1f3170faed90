"""The plain counters that the core adds into, and that metrics and reports read."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from launchtree.core._counts import PHASES, Counts, Names, Operators
from launchtree.core._limits import (
    MAX_DETAIL,
    MAX_JOBS,
    MAX_MODELS,
    MAX_OPS,
    MAX_REASONS,
    MAX_SIGNATURES,
    MAX_TRACKED_OPERATORS,
    OTHER,
)
from launchtree.core.measure._heat import Heat
from launchtree.core.measure._histograms import STEP_BOUNDS_NS, CollectiveTally, Histogram, size_class
from launchtree.core.measure._operator_series import OperatorSeries
from launchtree.core.measure._steps import Step

INTERNAL_ERROR = "internal_error"
"""The reason under which a fault in launchtree is counted."""
STEP_PARTS = ("iteration", "forward_backward", "refresh", "data_bound", "all_reduce", "get_next")


class JobTally(Counts):
    """With `detail`, as for a report, it also keeps each step, and operators by rank."""

    def __init__(self, *, detail: bool = False) -> None:
        super().__init__()
        self.detail = detail
        self.idle_since_ns: int | None = None
        self.live_attempt: str | None = None
        """The latest, other than a profiler window, whose trees were counted, unless its hooks have given up since."""
        self.frames = 0
        self.lost_frames = 0
        self.trees = 0
        self.collectives: dict[tuple[str, str], CollectiveTally] = {}
        self.by_size: dict[tuple[str | None, int | None], CollectiveTally] = {}
        """A shortcut into `collectives`, by exact size."""
        self.matches = [0, 0]
        """Collectives matched across some of their ranks, and across all."""
        self.compared_calls = 0
        self.compared_steps = 0
        self.missing_calls = 0
        """Those that matched collectives lacked."""
        self.uncompared: Counter[str] = Counter()
        """Calls, by reason."""
        self.findings: Counter[str] = Counter()
        self.restarts = 0
        self.waited_ns: dict[int, int] = {}
        self.caused_ns: dict[int, int] = {}
        self.heats: dict[str, Heat] = {}
        """By attempt, the latest two."""
        self.step_parts: dict[str, dict[str, Histogram]] = {}
        """By model and part."""
        self.steps: list[tuple[int, Step]] = []
        self.operators: dict[int | None, Operators] = {}
        self.operator_series: defaultdict[str, OperatorSeries] = defaultdict(OperatorSeries)
        """By phase."""
        self.cache_series = OperatorSeries()
        self.tensor_changes: Counter[str] = Counter()
        self._ops: set[str] = set()

    def drop_reported(self, reason: str, count: int) -> None:
        """Count under a reason that a producer chose."""
        self.drop(reason if reason in self.dropped or len(self.dropped) < MAX_REASONS else OTHER, count)

    def heat_of(self, attempt: str) -> Heat:
        if attempt not in self.heats:
            self.heats = dict([*self.heats.items(), (attempt, Heat())][-2:])
        return self.heats[attempt]

    def operators_of(self, rank: int) -> Operators:
        key, most = (rank, MAX_DETAIL) if self.detail else (None, MAX_TRACKED_OPERATORS)
        if key not in self.operators:
            self.operators[key] = {phase: Names(most) for phase in PHASES}
        return self.operators[key]

    def add_step(self, rank: int, step: Step, *, beside_live: bool = False) -> None:
        if beside_live:  # The hooks time the iteration and its fetches, and nothing else.
            step = replace(step, iteration_ns=None, get_nexts=[])
        model = str(step.model)
        parts = self.step_parts.get(model)
        if parts is None:
            parts = {part: Histogram(STEP_BOUNDS_NS) for part in STEP_PARTS}
            parts = self.step_parts.setdefault(model if len(self.step_parts) < MAX_MODELS else OTHER, parts)
        if step.iteration_ns is not None:
            parts["iteration"].add(step.iteration_ns)
        if step.forward_backward_ns is not None:
            parts["forward_backward"].add(step.forward_backward_ns)
        if step.refresh_ns is not None:
            parts["refresh"].add(step.refresh_ns)
        if step.data_bound_ns is not None:
            parts["data_bound"].add(step.data_bound_ns)
        for span in step.all_reduces:
            parts["all_reduce"].add(span.end_ns - span.begin_ns)
        for span in step.get_nexts:
            parts["get_next"].add(span.end_ns - span.begin_ns)
        if not self.detail or beside_live:
            return
        if len(self.steps) < MAX_DETAIL:
            self.steps.append((rank, step))
        else:
            self.drop("step_not_listed")

    def collective(self, op: str | None, size: int | None) -> CollectiveTally:
        key = (op or "unknown", size_class(size))
        tally = self.collectives.get(key)
        if tally is None:
            if len(self._ops) < MAX_OPS:
                self._ops.add(key[0])
            if key[0] not in self._ops:
                key = (OTHER, key[1])
            tally = self.collectives.setdefault(key, CollectiveTally())
        if len(self.by_size) >= MAX_SIGNATURES:
            self.by_size.clear()
        self.by_size[op, size] = tally
        return tally


class Tallies:
    """A process's counters by job. They belong to no partition, so a rebalance never makes one fall."""

    def __init__(self, *, detail: bool = False) -> None:
        self.detail = detail
        self.jobs: dict[str, JobTally] = {}
        self.unattributed = JobTally()
        """For records so bad that their job is unknown."""
        self.evicted = 0
        self._ended: dict[str, None] = {}
        """Those that may give way to a new job, the first to end first."""

    def job(self, name: str) -> JobTally:
        tally = self.jobs.get(name)
        if tally is None:
            tally = self.jobs.setdefault(name if self._make_room() else OTHER, JobTally(detail=self.detail))
        elif name in self._ended:
            del self._ended[name]
        tally.idle_since_ns = None
        return tally

    def note_ended(self, name: str) -> None:
        """It holds until the job's tally is next asked for. A report needs the tallies of ended jobs most of all."""
        if name in self.jobs and name != OTHER and not self.detail:
            self._ended[name] = None

    def has_ended(self, name: str) -> bool:
        return name in self._ended

    def expire(self, now_ns: int, after_ns: int) -> None:
        """Forget the jobs that nobody has asked for in a while."""
        for name, tally in list(self.jobs.items()):
            if tally.idle_since_ns is None:
                tally.idle_since_ns = now_ns
            elif now_ns - tally.idle_since_ns > after_ns:
                del self.jobs[name]
                self._ended.pop(name, None)

    def dropped(self) -> Mapping[str, int]:
        return sum((tally.dropped for tally in self.jobs.values()), self.unattributed.dropped)

    def _make_room(self) -> bool:
        if len(self.jobs) - (OTHER in self.jobs) < MAX_JOBS:
            return True
        if (name := next(iter(self._ended), None)) is None:
            return False
        del self.jobs[name], self._ended[name]
        self.evicted += 1
        return True
