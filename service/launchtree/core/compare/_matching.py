"""Matches a collective across ranks, and closes each group's collectives in order.

A collective closes when every rank has finished it. If some never will report it, it closes when each of them has
gone on to later ones, has ended or is silent. Ranks that have not been heard of at all get a few seconds in a live
job. In a replay, where files come one after another, they get until the job ends.
"""

from collections.abc import Generator, Iterable
from heapq import heappop, heappush

from launchtree.core._limits import MAX_GROUPS_OF_JOB, SECOND_NS
from launchtree.core.compare import _disagreements as disagreements
from launchtree.core.compare import _steps as steps
from launchtree.core.compare._alignment import Alignment
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Group, GroupKey, Job, Match, Number
from launchtree.core.compare._observations import Agreed, GroupEnded, Observation, Observations
from launchtree.core.compare._presence import is_dumped
from launchtree.core.measure._tallies import JobTally
from launchtree.core.measure._uncompared import NO_GROUP, ONE_RANK, SHIFTED
from launchtree.wire._summaries import Call

_NEWCOMER_NS = 3 * SECOND_NS
_REORDERING = 32
"""A rank may finish this many later collectives of a group before an earlier one, on other threads or streams."""
_REORDERING_WITH_LOSS = 6
"""Where frames get lost, a missing call is more likely lost than overtaken."""


def add_calls(job: Job, rank: int, calls: Iterable[Call], context: Context) -> Observations:
    for call in calls:
        group = job.groups.get((call.group, call.run > 0)) or (yield from _group_for(job, call, context))
        number, finished = (call.run, call.seq), call.totals is not None
        match = group.open.get(number)
        if finished:
            group.reached[rank] = number
        if match is None:
            if number <= group.closed:
                context.tally.drop("late_call", finished)
                continue
            match = group.open[number] = Match({rank: call})
            heappush(group.order, number)
            group.size = call.group_size or group.size
            job.open_calls += 1
        else:
            if rank not in match.calls:
                job.open_calls += 1
            elif match.calls[rank].totals is not None or not finished:
                continue
            match.calls[rank] = call
            if not call.guessed and disagreements.compare(job, group, number, match, call):
                yield from disagreements.conclude(group, number, match)
        if finished:
            match.finished += 1
            if match.finished == 1 or match.finished == job.size_of(group):
                yield from _close_ready(job, group, context)


def _close_ready(job: Job, group: Group, context: Context) -> Observations:
    size, passed = job.size_of(group), None
    while group.order:
        number = group.order[0]
        if not 0 < size <= group.open[number].finished:
            if len(group.order) <= _REORDERING_WITH_LOSS and job.running == len(job.members):
                return
            if 0 < len(group.reached) == group.open[number].finished and _nobody_else_comes(job, group, context):
                yield from _close_oldest(job, group, context)
                continue
            passed = passed or _passed_by_all(job, group, context)
            if number > passed:
                return
        yield from _close_oldest(job, group, context)


def make_way(job: Job, group: Group, complete: list[Number]) -> bool:
    """For collectives that are closed elsewhere. False unless heartbeats alone have described what is open."""
    superseded = {number for number in group.open if number <= complete[-1]}
    if not superseded.issubset(complete) or any(m.finished or m.disputed_ns is not None for m in group.open.values()):
        return False
    for number in superseded:
        job.open_calls -= len(group.open.pop(number).calls)
    group.order = sorted(group.open)
    return True


def close_overdue(job: Job, context: Context) -> Observations:
    """As time passes, ranks that were awaited are given up."""
    for group in job.groups.values():
        if group.order:
            yield from disagreements.conclude_overdue(job, group, context.watermarks)
            yield from _close_ready(job, group, context)


def close_all(job: Job, context: Context) -> Observations:
    for group in job.groups.values():
        yield from _close_group(job, group, context)


def discount(job: Job, shifted: set[int], context: Context) -> None:
    """These ranks' calls were matched, but with the wrong ones of their peers."""
    for group in job.groups.values() if shifted else ():
        context.figures.uncompared[SHIFTED] += sum(group.counts.values()) * len(shifted & group.reached.keys())


def make_room(job: Job, context: Context) -> Observations:
    while job.open_calls > context.max_open_calls:
        group = max(
            job.groups.values(),
            key=lambda group: len(group.order) * len(group.open[group.order[0]].calls) if group.order else 0,
        )
        for _ in range(len(group.order) // 8 + 1):
            yield from _close_oldest(job, group, context)
            context.tally.drop("match_evicted")


def drop_group(job: Job, key: GroupKey, context: Context) -> Observations:
    """Forget a group, whose numbers start again or which has made way for others."""
    yield from _close_group(job, job.groups[key], context)
    yield GroupEnded(job.groups.pop(key))


def new_group(job: Job, key: GroupKey) -> Group:
    name, captured = key
    size = job.memberships[name].size if name in job.memberships else None
    return job.groups.setdefault(key, Group(name, captured, job.heard_ns, size))


def _group_for(job: Job, call: Call, context: Context) -> Generator[Observation, None, Group]:
    if len(job.groups) >= MAX_GROUPS_OF_JOB:
        yield from drop_group(job, next(iter(job.groups)), context)
        context.tally.drop("group_evicted")
    return new_group(job, (call.group, call.run > 0))


def _close_group(job: Job, group: Group, context: Context) -> Observations:
    while group.order:
        yield from _close_oldest(job, group, context)
    if group.size is None and group.alignment and group.alignment.seems_several():
        context.figures.uncompared[NO_GROUP] += group.alignment.calls
    group.alignment = None
    yield from steps.end_step(job, group, context, final=True)


def _nobody_else_comes(job: Job, group: Group, context: Context) -> bool:
    if len(group.reached) >= job.size_of(group) > 0 or (len(job.members) >= job.world_size > 0 and not job.running):
        return True
    watermarks = context.watermarks
    return (
        job.live and watermarks.settled_ns >= group.created_ns + _NEWCOMER_NS and not watermarks.awaits_newcomers(job)
    )


def _passed_by_all(job: Job, group: Group, context: Context) -> Number:
    """The last collective that no rank will still report."""
    nothing, is_reporting = (-1, -1), context.watermarks.is_reporting
    if not _nobody_else_comes(job, group, context):
        return nothing
    reporting = (number for rank, number in group.reached.items() if is_reporting(job.members[rank]))
    run, seq = min(reporting, default=nothing)
    return (run - 2, seq) if run > 0 else (run, seq - (_REORDERING_WITH_LOSS if job.lost_frames else _REORDERING))


def _close_oldest(job: Job, group: Group, context: Context) -> Observations:
    number = group.closed = heappop(group.order)
    match = group.open.pop(number)
    job.open_calls -= len(match.calls)
    size = job.size_of(group)
    if number in group.disputed:
        yield from disagreements.conclude(group, number, match)
    calls, figures = match.calls, context.figures
    untimed = not match.finished and is_dumped(job)  # Its calls are compared by their descriptions alone.
    if match.disputed_ns is not None and disagreements.sides_of(match):
        figures.compared_calls += len(calls) if untimed else match.finished
        job.life.has_compared = True
        return
    group.agreed += 1
    yield Agreed(group)
    if match.finished < len(calls) and not untimed:
        calls = {rank: call for rank, call in calls.items() if call.totals is not None}
    if len(calls) == 1:
        figures.uncompared[ONE_RANK] += 1
    elif calls:
        figures.missing_calls += max(0, size - len(calls))
        guessed = not untimed and next(iter(calls.values())).guessed
        calls = _in_step(group, calls, figures) if guessed else calls
        if calls:
            figures.compared_calls, job.life.has_compared = figures.compared_calls + len(calls), True
    if calls and not untimed:
        figures.matches[len(calls) >= size > 0] += 1
        yield from steps.add_match(job, group, number, calls, size, context)


def _in_step(group: Group, calls: dict[int, Call], figures: JobTally) -> dict[int, Call]:
    """Of calls with one guessed number, those that are of one collective, as far as that can be told."""
    if group.alignment is None or not calls.keys() <= set(group.alignment.ranks):
        group.alignment = Alignment(sorted(calls))
    kept = group.alignment.in_step(calls)
    kept = {} if len(kept) < 2 or disagreements.is_shifted(kept) else kept
    if len(kept) < len(calls):
        figures.uncompared[SHIFTED] += len(calls) - len(kept)
    return kept
