"""The per-thread cache: tree rules 1 to 3.

A span is reported when it ends, so its children are already here when it arrives, and nearly always they are the
last task and the last communication. Each list is kept in time order, so a span's children are one slice of it.
"""

from bisect import bisect_left, bisect_right, insort
from operator import attrgetter

from launchtree.core._counts import Counts
from launchtree.core._limits import COMPUTE_TAIL, COMPUTE_TAIL_NS, MAX_UNCLAIMED
from launchtree.core.join._records import Claimed, OpenTree, Queued
from launchtree.wire._events import Communication, Launch, OpInfo

_MAX_RECENT = MAX_UNCLAIMED // 8
_queued_ns = attrgetter("task.time_ns")


def _ended_ns(claimed: Claimed) -> int:
    return claimed.span.end_ns


def _described_ns(entry: tuple[OpInfo, int]) -> int:
    return entry[0].time_ns


class ThreadCache:
    __slots__ = ("communications", "infos", "tasks", "trees", "trim_at", "trimmed_ns", "unnamed")

    def __init__(self, trees: int = 0) -> None:
        self.tasks: list[Queued] = []
        self.communications: list[Claimed] = []
        self.infos: list[tuple[OpInfo, int]] = []
        self.unnamed: list[OpenTree] = []
        """Its latest trees that no operator span has enclosed yet."""
        self.trees = trees
        self.trimmed_ns = -1
        """When the latest compute task that has left the tail was queued."""
        self.trim_at = COMPUTE_TAIL * 5 // 4

    def add_task(self, queued: Queued, counts: Counts) -> None:
        tasks = self.tasks
        if len(tasks) >= self.trim_at:
            self._trim(counts)
        if tasks and queued.task.time_ns < tasks[-1].task.time_ns:
            insort(tasks, queued, key=_queued_ns)
        else:
            tasks.append(queued)

    def withdraw(self, queued: Queued) -> None:
        """Take out a captured task that is being announced again, in case its launch was lost the last time."""
        same_time = self.tasks_inside(queued.task.time_ns, queued.task.time_ns)
        self.tasks[same_time] = [other for other in self.tasks[same_time] if other is not queued]
        at = bisect_left(self.communications, queued.task.time_ns, key=_ended_ns)
        if at < len(self.communications) and queued in self.communications[at].tasks:
            del self.communications[at]

    def add_info(self, info: OpInfo, now_ns: int, counts: Counts) -> None:
        if len(self.infos) >= MAX_UNCLAIMED:
            del self.infos[0]
            counts.drop("unclaimed_op_info")
        insort(self.infos, (info, now_ns), key=_described_ns)

    def add_communication(self, span: Communication, now_ns: int, counts: Counts) -> None:
        if span.end_ns < span.begin_ns:
            counts.drop("end_before_begin")
            return
        inside = self.tasks_inside(span.begin_ns, span.end_ns)
        tasks = self.tasks[inside]
        if not tasks:
            counts.drop("empty_communication")
            return
        del self.tasks[inside]
        if span.begin_ns <= self.trimmed_ns <= span.end_ns and tasks[0].compute:
            counts.drop("truncated_communication")
        if len(self.communications) >= MAX_UNCLAIMED:
            del self.communications[0]
            counts.drop("unclaimed_communication")
        insort(self.communications, Claimed(span, tasks, now_ns), key=_ended_ns)

    def tasks_inside(self, begin_ns: int, end_ns: int) -> slice:
        tasks = self.tasks
        return slice(bisect_left(tasks, begin_ns, key=_queued_ns), bisect_right(tasks, end_ns, key=_queued_ns))

    def claim(self, launch: Launch, counts: Counts) -> OpenTree | None:
        """Make a tree of the communications inside a launch. None means that the launch is compute."""
        begin_ns, end_ns, unclaimed = launch.begin_ns, launch.end_ns, self.communications
        ending = slice(bisect_left(unclaimed, begin_ns, key=_ended_ns), bisect_right(unclaimed, end_ns, key=_ended_ns))
        inside = [claimed for claimed in unclaimed[ending] if claimed.span.begin_ns >= begin_ns]
        if not inside:
            return None
        unclaimed[ending] = [claimed for claimed in unclaimed[ending] if claimed.span.begin_ns < begin_ns]
        first = bisect_left(self.infos, begin_ns, key=_described_ns)
        last = bisect_right(self.infos, end_ns, key=_described_ns)
        info = self.infos[first][0] if last > first else None
        del self.infos[first:last]
        counts.drop("surplus_op_info", last - first - 1)
        return OpenTree(launch, self.trees, info, inside, [queued for claimed in inside for queued in claimed.tasks])

    def size(self) -> int:
        return len(self.tasks) + len(self.communications) + len(self.infos)

    def expire(self, before_ns: int, counts: Counts) -> None:
        if self.tasks:
            counts.drop("unclaimed_task", sum(q.stamp_ns < before_ns and not q.compute for q in self.tasks))
            self.tasks = [queued for queued in self.tasks if queued.stamp_ns >= before_ns]
        if self.communications:
            kept = [claimed for claimed in self.communications if claimed.stamp_ns >= before_ns]
            counts.drop("unclaimed_communication", len(self.communications) - len(kept))
            self.communications = kept
        if self.unnamed:
            self.unnamed = [tree for tree in self.unnamed if tree.communications[0].stamp_ns >= before_ns]
        if self.infos:
            infos = [entry for entry in self.infos if entry[1] >= before_ns]
            counts.drop("unclaimed_op_info", len(self.infos) - len(infos))
            self.infos = infos

    def _trim(self, counts: Counts) -> None:
        tasks = self.tasks
        recent = bisect_left(tasks, tasks[-1].task.time_ns - COMPUTE_TAIL_NS, key=_queued_ns)
        old = max(min(recent, len(tasks) - COMPUTE_TAIL), len(tasks) - _MAX_RECENT)
        unclaimed = [queued for queued in tasks[:old] if not queued.compute]
        if len(unclaimed) < old:
            self.trimmed_ns = tasks[old - 1].task.time_ns
        counts.drop("unclaimed_task", len(unclaimed) - MAX_UNCLAIMED)
        tasks[:old] = unclaimed[-MAX_UNCLAIMED:]
        self.trim_at = len(tasks) + max(COMPUTE_TAIL, len(tasks)) // 4
