"""Pairing tasks with executions: tree rule 4.

Nearly always a key has one task and one execution, in either order, and they pair at once. Task ids wrap, though, so
after a lost record a plain queue would give every later task of that key its successor's execution. A key with
several records, or with an execution that ended before its task was queued, is therefore contested. It pairs in
order as soon as both sides are equally many and every task precedes its execution. Failing that, it is settled a
little later: each execution goes to the latest task that it can belong to, and the records passed over are lost.
"""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from launchtree.core._limits import MAX_AGE_NS, MAX_UNPAIRED, SETTLE_NS
from launchtree.core._records import Key, Queued
from launchtree.core._tallies import JobTally
from launchtree.wire._events import Execution

_T = TypeVar("_T")

Settle = Callable[[Queued, Execution | None], None]
"""Called once for each aging task, with None if its execution is given up."""

_ROOMY = MAX_UNPAIRED * 7 // 8
"""A full cache is cut back to this size, so that it is not full again at the next frame."""


class Contest(Struct, gc=False):
    tasks: list[Queued]
    executions: list[tuple[Execution, int]]
    """Each with the source's age when it arrived."""


class Pairing:
    def __init__(self) -> None:
        self.queued: dict[Key, Queued] = {}
        self.early: dict[Key, tuple[Execution, int]] = {}
        self.contests: dict[Key, Contest] = {}
        self.contested = 0
        """Records in contests."""

    def __len__(self) -> int:
        return len(self.queued) + len(self.early) + self.contested

    def awaits(self, key: Key) -> bool:
        return key in self.queued or (key in self.contests and bool(self.contests[key].tasks))

    def add_task(self, key: Key, queued: Queued, settle: Settle) -> None:
        if key not in self.queued and key not in self.early and key not in self.contests:
            self.queued[key] = queued
            return
        self._contest(key).tasks.append(queued)
        self._pair_if_plain(key, settle)

    def add_execution(self, key: Key, execution: Execution, now_ns: int, settle: Settle) -> None:
        queued = self.queued.get(key)
        if queued is not None and queued.task.time_ns <= execution.end_ns:
            del self.queued[key]
            settle(queued, execution)
        elif queued is None and key not in self.early and key not in self.contests:
            self.early[key] = (execution, now_ns)
        else:
            self._contest(key).executions.append((execution, now_ns))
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
        return max(len(self.queued), len(self.early), self.contested) > MAX_UNPAIRED

    def expire(self, now_ns: int, settle: Settle, tally: JobTally) -> None:
        """Settle what has been contested long enough, and give up what is too old or too much."""
        before_ns, overfull = now_ns - MAX_AGE_NS, self.contested > MAX_UNPAIRED
        for key, contest in list(self.contests.items()):
            size = len(contest.tasks) + len(contest.executions)
            tasks, executions = contest.tasks, contest.executions
            if tasks and executions and (overfull or max(tasks[0].stamp_ns, executions[0][1]) <= now_ns - SETTLE_NS):
                _settle_contest(contest, settle, tally)
            crowded = overfull and self.contested > _ROOMY
            for queued in contest.tasks:
                if crowded or queued.stamp_ns < before_ns:
                    settle(queued, None)
            contest.tasks = [queued for queued in contest.tasks if not queued.settled]
            kept = [entry for entry in contest.executions if not crowded and entry[1] >= before_ns]
            tally.drop("execution_without_task", len(contest.executions) - len(kept))
            contest.executions = kept
            self.contested -= size - len(contest.tasks) - len(kept)
            if not contest.tasks and not kept:
                del self.contests[key]
        for key in _oldest(self.queued, lambda queued: queued.stamp_ns < before_ns):
            settle(self.queued.pop(key), None)
        for key in _oldest(self.early, lambda entry: entry[1] < before_ns):
            del self.early[key]
            tally.drop("execution_without_task")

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
        tasks, executions = self.contests[key].tasks, self.contests[key].executions
        if len(tasks) != len(executions):
            return
        if all(queued.task.time_ns <= entry[0].end_ns for queued, entry in zip(tasks, executions, strict=True)):
            del self.contests[key]
            self.contested -= 2 * len(tasks)
            for queued, entry in zip(tasks, executions, strict=True):
                settle(queued, entry[0])


def _oldest(records: dict[Key, _T], expired: Callable[[_T], bool]) -> list[Key]:
    surplus = len(records) - _ROOMY if len(records) > MAX_UNPAIRED else 0
    keys: list[Key] = []
    for key, record in records.items():
        if len(keys) >= surplus and not expired(record):
            break
        keys.append(key)
    return keys


def _settle_contest(contest: Contest, settle: Settle, tally: JobTally) -> None:
    tasks, executions = contest.tasks, contest.executions
    chosen: dict[int, Execution] = {}
    at = len(tasks) - 1
    for execution, _ in reversed(executions):
        while at >= 0 and tasks[at].task.time_ns > execution.end_ns:
            at -= 1
        if at >= 0:
            chosen[at] = execution
            at -= 1
    if not chosen:
        # No execution follows any task, so the device's clock is behind the host's and only the order is left.
        chosen = {index: entry[0] for index, entry in enumerate(executions[: len(tasks)])}
        contest.executions = executions[len(chosen) :]
    else:
        tally.drop("execution_without_task", len(executions) - len(chosen))
        contest.executions = []
    last = max(chosen)
    contest.tasks = tasks[last + 1 :]
    for index in range(last + 1):
        settle(tasks[index], chosen.get(index))
