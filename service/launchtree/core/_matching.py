"""Matches a collective across ranks, and closes each group's collectives in order.

A collective closes when every rank has finished it. If some never will report it, it closes when each of them has
gone on to later ones, has ended or is silent. Ranks that have not been heard of at all get a few seconds in a live
job. In a replay, where files come one after another, they get until the job ends.
"""

from collections.abc import Iterable
from heapq import heappop, heappush

from launchtree.core import _mismatches as mismatches
from launchtree.core import _rounds as rounds
from launchtree.core._findings import resolve
from launchtree.core._job import Context, Job, Lane, Match, Number
from launchtree.core._limits import MAX_LANES, SECOND_NS
from launchtree.wire._summaries import Call

_NEWCOMER_NS = 3 * SECOND_NS
_REORDERING = 32
"""A rank may finish this many later collectives of a group before an earlier one, on other threads or streams."""
_REORDERING_WITH_LOSS = 6
"""Where frames get lost, a missing call is more likely lost than overtaken."""


def add_calls(job: Job, rank: int, calls: Iterable[Call], context: Context) -> None:
    for call in calls:
        lane = job.lanes.get((call.group, call.run > 0)) or _new_lane(job, call, context)
        number, finished = (call.run, call.seq), call.totals is not None
        match = lane.open.get(number)
        if finished:
            lane.reached[rank] = number
        if match is None:
            if number <= lane.closed:
                context.tally.drop("late_call", finished)
                continue
            match = lane.open[number] = Match({rank: call})
            heappush(lane.order, number)
            lane.size = call.group_size or lane.size
            job.open_calls += 1
        else:
            if rank not in match.calls:
                job.open_calls += 1
            elif match.calls[rank].totals is not None or not finished:
                continue
            match.calls[rank] = call
            if not call.guessed:
                mismatches.compare(job, lane, number, match, call, context)
        if finished:
            match.finished += 1
            if match.finished == 1 or match.finished == job.size_of(lane):
                close_ready(job, lane, context)


def close_ready(job: Job, lane: Lane, context: Context) -> None:
    size, passed = job.size_of(lane), None
    while lane.order:
        number = lane.order[0]
        if not 0 < size <= lane.open[number].finished:
            if len(lane.order) <= _REORDERING_WITH_LOSS and job.running == len(job.members):
                return
            if 0 < len(lane.reached) == lane.open[number].finished and _nobody_else_comes(job, lane, context):
                _close_oldest(job, lane, context)
                continue
            passed = passed or _passed_by_all(job, lane, context)
            if number > passed:
                return
        _close_oldest(job, lane, context)


def close_all(job: Job, lane: Lane, context: Context) -> None:
    while lane.order:
        _close_oldest(job, lane, context)
    rounds.finish_round(job, lane, context, last=True)


def make_room(job: Job, context: Context) -> None:
    while job.open_calls > context.thresholds.max_open_calls:
        lane = max(
            job.lanes.values(),
            key=lambda lane: len(lane.order) * len(lane.open[lane.order[0]].calls) if lane.order else 0,
        )
        for _ in range(len(lane.order) // 8 + 1):
            _close_oldest(job, lane, context)
            context.tally.drop("match_evicted")


def drop_lane(job: Job, key: tuple[str, bool], context: Context) -> None:
    """Forget a group, whose numbers start again or which has made way for others."""
    lane = job.lanes[key]
    close_all(job, lane, context)
    del job.lanes[key]
    for rank in lane.stragglers:
        if not any(rank in other.stragglers for other in job.lanes.values()):
            resolve(job, context, f"straggler:{rank}", "job_ended")
    for kind in ("mismatch", "slow_network"):
        resolve(job, context, f"{kind}:{lane.group}", "job_ended")


def _new_lane(job: Job, call: Call, context: Context) -> Lane:
    if len(job.lanes) >= MAX_LANES:
        drop_lane(job, next(iter(job.lanes)), context)
        context.tally.drop("group_evicted")
    size = job.groups[call.group].size if call.group in job.groups else None
    lane = job.lanes[call.group, call.run > 0] = Lane(call.group, job.heard_ns, size)
    return lane


def _nobody_else_comes(job: Job, lane: Lane, context: Context) -> bool:
    if len(lane.reached) >= job.size_of(lane) > 0 or (len(job.members) >= job.world_size > 0 and not job.running):
        return True
    return job.live and context.settled_ns >= lane.created_ns + _NEWCOMER_NS


def _passed_by_all(job: Job, lane: Lane, context: Context) -> Number:
    """The last collective that no rank will still report."""
    nothing = (-1, -1)
    if not _nobody_else_comes(job, lane, context):
        return nothing
    reporting = (
        number
        for rank, number in lane.reached.items()
        if job.members[rank].ended is None and not context.is_silent(job.members[rank])
    )
    run, seq = min(reporting, default=nothing)
    return (run - 2, seq) if run > 0 else (run, seq - (_REORDERING_WITH_LOSS if job.lost_frames else _REORDERING))


def _close_oldest(job: Job, lane: Lane, context: Context) -> None:
    number = lane.closed = heappop(lane.order)
    match = lane.open.pop(number)
    job.open_calls -= len(match.calls)
    size = job.size_of(lane)
    if not mismatches.conclude(job, lane, number, match, context):
        return
    calls = match.calls
    if match.finished < len(calls):
        calls = {rank: call for rank, call in calls.items() if call.totals is not None}
    if calls:
        context.tally.matches[len(calls) >= size > 0] += 1
        rounds.add_match(job, lane, number, calls, size, context)
