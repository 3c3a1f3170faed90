"""Pairing tasks with executions: tree rule 4.

Nearly always a key has one task and one execution, in either order, and they pair at once. Task ids wrap, though, so
after a lost record a plain queue would give every later task of that key its successor's execution. A key is
therefore contested when it has several records, when its execution ended before its task was queued, or when its
stream has already run a later task. A contest pairs in order as soon as both sides are equally many and every task
precedes its execution. Failing that, it is settled a little later: each execution goes to the latest task that it
can belong to, and the records passed over are lost.
"""

from collections.abc import Callable
from typing import TypeVar

from launchtree.core._limits import MAX_AGE_NS, MAX_THREADS, MAX_UNPAIRED, SETTLE_NS
from launchtree.core._records import Contest, Key, Queued
from launchtree.core._tallies import JobTally
from launchtree.wire._events import Execution

_T = TypeVar("_T")
_ROOMY = MAX_UNPAIRED * 7 // 8
"""A full cache is cut back to this size, so that it is not full again at the next frame."""

Settle = Callable[[Queued, Execution | None], None]
"""Called once for each aging task, with None if its execution is given up."""


class Pairing:
    def __init__(self) -> None:
        self.queued: dict[Key, Queued] = {}
        self.early: dict[Key, tuple[Execution, int]] = {}
        self.contests: dict[Key, Contest] = {}
        self.contested = 0
        """Records in contests."""
        self.latest: dict[int, Queued] = {}
        """By stream, the last task that was paired."""

    def size(self) -> int:
        return len(self.queued) + len(self.early) + self.contested

    def awaits(self, key: Key) -> bool:
        return key in self.queued or (key in self.contests and bool(self.contests[key].tasks))

    def add_task(self, key: Key, queued: Queued, settle: Settle) -> None:
        if key not in self.queued and key not in self.early and key not in self.contests:
            self.queued[key] = queued
            return
        if key in self.early and queued.task.time_ns <= self.early[key][0].end_ns:
            self.latest[queued.task.stream] = queued
            settle(queued, self.early.pop(key)[0])
            return
        self._contest(key).tasks.append(queued)
        self._pair_if_plain(key, settle)

    def add_execution(self, key: Key, execution: Execution, now_ns: int, settle: Settle) -> None:
        queued = self.queued.get(key)
        overtaken = False
        if queued is not None:
            task, latest = queued.task, self.latest.get(execution.stream)
            if latest is not None and latest.execution is not None and latest.task.time_ns > task.time_ns:
                same_queue = (latest.task.thread, latest.task.device) == (task.thread, task.device)
                overtaken = same_queue and latest.execution.end_ns <= execution.begin_ns
            if task.time_ns <= execution.end_ns and not overtaken:
                del self.queued[key]
                self.latest[execution.stream] = queued
                settle(queued, execution)
                return
        elif key not in self.early and key not in self.contests:
            self.early[key] = (execution, now_ns)
            return
        contest = self._contest(key)
        contest.overtaken |= overtaken
        contest.executions.append((execution, now_ns))
        self._pair_if_plain(key, settle)

    def take_executions(self, key: Key) -> list[Execution]:
        """Hand over the executions that came before a captured task's description."""
        if key in self.early:
            return [self.early.pop(key)[0]]
        if key not in self.contests or self.contests[key].tasks:
            return []
        executions = self.contests.pop(key).executions
        self.contested -= len(executions)
        return [execution for execution, _ in executions]

    def overfull(self) -> bool:
        return max(len(self.queued), len(self.early), self.contested, len(self.latest)) > MAX_UNPAIRED

    def expire(self, now_ns: int, settle: Settle, tally: JobTally) -> None:
        """Settle what has been contested long enough, and give up what is too old or too much."""
        before_ns, overfull = now_ns - MAX_AGE_NS, self.contested > MAX_UNPAIRED
        for key, contest in list(self.contests.items()):
            size = len(contest.tasks) + len(contest.executions)
            _settle_contest(contest, now_ns if overfull else now_ns - SETTLE_NS, settle, tally)
            crowded = overfull and self.contested > _ROOMY
            for queued in contest.tasks:
                if crowded or queued.stamp_ns < before_ns:
                    settle(queued, None)
            contest.tasks = [queued for queued in contest.tasks if not queued.settled]
            kept = [entry for entry in contest.executions if not crowded and entry[1] >= before_ns]
            tally.drop("execution_without_task", len(contest.executions) - len(kept))
            contest.executions = kept
            self.contested -= size - len(contest.tasks) - len(kept)
            self._pair_if_plain(key, settle)
        for key in _oldest(self.queued, lambda queued: queued.stamp_ns < before_ns):
            settle(self.queued.pop(key), None)
        for key in _oldest(self.early, lambda entry: entry[1] < before_ns):
            del self.early[key]
            tally.drop("execution_without_task")
        if len(self.latest) > MAX_THREADS:
            self.latest.clear()

    def _contest(self, key: Key) -> Contest:
        """The key's contest, with room counted for one more record."""
        self.contested += 1
        if key not in self.contests:
            tasks = [self.queued.pop(key)] if key in self.queued else []
            executions = [self.early.pop(key)] if key in self.early else []
            self.contests[key] = Contest(tasks, executions)
            self.contested += 1
        return self.contests[key]

    def _pair_if_plain(self, key: Key, settle: Settle) -> None:
        contest = self.contests[key]
        tasks, executions = contest.tasks, contest.executions
        if len(tasks) != len(executions) or (contest.overtaken and tasks):
            return
        if all(queued.task.time_ns <= entry[0].end_ns for queued, entry in zip(tasks, executions, strict=True)):
            del self.contests[key]
            self.contested -= 2 * len(tasks)
            for queued, (execution, _) in zip(tasks, executions, strict=True):
                self.latest[execution.stream] = queued
                settle(queued, execution)
        else:
            contest.overtaken = True  # The pair that failed stays until the contest is settled.


def _oldest(records: dict[Key, _T], expired: Callable[[_T], bool]) -> list[Key]:
    surplus = len(records) - _ROOMY if len(records) > MAX_UNPAIRED else 0
    keys: list[Key] = []
    for key, record in records.items():
        if len(keys) >= surplus and not expired(record):
            break
        keys.append(key)
    return keys


def _settle_contest(contest: Contest, by_ns: int, settle: Settle, tally: JobTally) -> None:
    """Place the executions that had arrived by `by_ns`: their tasks are here by now, or lost."""
    tasks = contest.tasks
    if not tasks or tasks[0].stamp_ns > by_ns:
        return
    executions = [execution for execution, stamp_ns in contest.executions if stamp_ns <= by_ns]
    if not executions:
        return
    chosen: dict[int, Execution] = {}
    at = len(tasks) - 1
    for execution in reversed(executions):
        while at >= 0 and tasks[at].task.time_ns > execution.end_ns:
            at -= 1
        if at >= 0:
            chosen[at] = execution
            at -= 1
    if not chosen and contest.executions[-1][0].end_ns < tasks[0].task.time_ns:
        # No execution follows any task, so the device's clock is behind the host's and only the order is left.
        del executions[len(tasks) :]
        chosen = dict(enumerate(executions))
    tally.drop("execution_without_task", len(executions) - len(chosen))
    del contest.executions[: len(executions)]
    placed = max(chosen, default=-1) + 1
    contest.tasks, contest.overtaken = tasks[placed:], False
    for index in range(placed):
        settle(tasks[index], chosen.get(index))
