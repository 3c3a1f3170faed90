"""Measures each matched collective, and gathers a group's collectives into steps.

In a collective that needs every rank, all finish together. So the last to arrive has the shortest duration, that
duration is the transfer time, and each other rank's excess is waiting. No two clocks are compared.
"""

from collections.abc import Iterator, Mapping

from launchtree.core._limits import MAX_SIGNATURES, SECOND_NS
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Group, GroupStep, Job, Lateness, Number, Signature
from launchtree.core.compare._lost_time import measure_step
from launchtree.core.compare._observations import Observations, StepEnded
from launchtree.core.compare._rows import PackedBegins, PackedCalls, PackedMarks
from launchtree.core.compare._table import Arrival
from launchtree.wire._collectives import NEED_EVERY_RANK
from launchtree.wire._summaries import Call

BUS_FACTORS = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}
"""Bus bandwidth is algorithm bandwidth times this times (n - 1) / n."""
_OVERLAPPED = frozenset({"all_reduce", "reduce_scatter", None})
"""Gradients travel like this while the backward pass goes on, so waiting in one need not hold a rank up."""
_SHORTEST_LIVE_STEP_NS = SECOND_NS // 4
_LONGEST_GUESSED_STEP_NS = 30 * SECOND_NS
_LONGEST_MARKED_STEP_NS = 600 * SECOND_NS
_MAX_MATCHES = 100_000
LEAST_LATE_NS = 10**5
_FADING = 0.99


def add_match(
    job: Job, group: Group, number: Number, calls: dict[int, Call], size: int, context: Context
) -> Observations:
    by_duration = sorted([(call.duration_ns, rank) for rank, call in calls.items()])
    transfer_ns, last_rank = by_duration[0]
    call, middle_ns, longest_ns = calls[last_rank], by_duration[len(calls) // 2][0], by_duration[-1][0]
    if ended := cut_step(job, group, last_rank, call, context):
        yield ended
    current = group.step
    if not current.matches:
        begin_step(current, number, calls, call)
    current.latest = calls
    if not add_to_step(job, group, len(calls), size, call, 1, transfer_ns):
        return
    if longest_ns > current.worst_ns:
        current.worst, current.worst_ns = calls, longest_ns
    if call.step is not None and middle_ns - transfer_ns >= LEAST_LATE_NS:
        job.ledger.add_arrival(call.step, last_rank, Arrival(middle_ns - transfer_ns, size, calls))
    if len(calls) == size and call.op != "broadcast":
        _count_transfer(call, size, context)
    _add_waiting(job, calls, transfer_ns, context)
    if 2 * len(calls) > size:
        _add_lateness(job, group, calls, by_duration)


def cut_step(job: Job, group: Group, last_rank: int, call: Call, context: Context) -> StepEnded | None:
    """End the group's step, if this call of the rank that came last begins the next."""
    length_ns = _length_ns(group, last_rank, call)
    if not _starts_step(group, call, length_ns):
        return None
    is_unmarked = call.guessed and not (job.live or group.has_steps)
    if is_unmarked and _is_uneventful(group, length_ns):
        return None
    if job.live and 0 <= length_ns < _SHORTEST_LIVE_STEP_NS and group.step.matches < _MAX_MATCHES:
        _next_step(group.step)
        return None
    return next(end_step(job, group, context), None)


def ends_only_at_marks(group: Group, count: int, rank: int, end_at: int) -> bool:
    """Whether its step is far from its limits, also after so many further collectives that end then for this rank."""
    current = group.step
    if not group.has_steps or current.matches + count >= _MAX_MATCHES or rank not in current.began_at:
        return False
    return end_at - _began_at(group, rank, 0) < _LONGEST_MARKED_STEP_NS // 2


def begin_step(current: GroupStep, number: Number, calls: Mapping[int, Call], call: Call) -> None:
    current.first, current.began_at, current.number = number, _begins_of(calls), call.step


def add_to_step(job: Job, group: Group, present: int, size: int, call: Call, count: int, transfers_ns: int) -> bool:
    """So many collectives like that in which this call came last. Returns whether ranks wait for each other there."""
    current, counts, op = group.step, group.counts, call.op
    signature = (op, None if call.uneven else call.bytes)
    current.matches += count
    current.bytes += count * (call.bytes or 0)
    if len(counts) >= MAX_SIGNATURES and signature not in counts:
        counts.clear()
        current.signatures.clear()
    counts[signature] = counts.get(signature, 0) + count
    current.signatures.add(signature)
    if len(group.dtypes) < MAX_SIGNATURES:
        group.dtypes.add(call.dtype)
    # DDP broadcasts its buffers before each forward pass, so that is where ranks wait for a slow rank 0. A short
    # broadcast alone proves nothing: it counts only beside a collective that needs every rank.
    if present < 2 or (op not in NEED_EVERY_RANK and op != "broadcast"):
        return False
    current.ops[op] = current.ops.get(op, 0) + count
    # In a large group some rank's frame is always lost. That is seldom the last rank's, and never for steps on end.
    is_enough = present == size or (job.lost_frames > 0 and len(group.reached) == size <= present * 4 / 3)
    if is_enough and call.bytes and call.duration_ns and op in BUS_FACTORS and not call.uneven:
        _add_transfers(current, signature, count, transfers_ns)
    return True


def end_step(job: Job, group: Group, context: Context, *, final: bool = False) -> Iterator[StepEnded]:
    step, group.step = group.step, GroupStep()
    if step.matches:
        yield measure_step(job, group, step, context.figures, final=final)


def _begins_of(calls: Mapping[int, Call]) -> Mapping[int, int]:
    if type(calls) is PackedCalls:
        return PackedBegins(calls)
    return {rank: call.begin_ns for rank, call in calls.items()}


def _length_ns(group: Group, rank: int, call: Call) -> int:
    latest = group.step.latest
    if type(latest) is PackedCalls and rank in latest.places:
        return latest.end_of(rank) - _began_at(group, rank, call.begin_ns)
    previous = latest.get(rank, call)
    return previous.begin_ns + previous.duration_ns - _began_at(group, rank, call.begin_ns)


def _began_at(group: Group, rank: int, otherwise: int) -> int:
    marks = group.marks
    if type(marks) is PackedMarks and rank in marks.calls.places:
        return marks.calls.end_of(rank)
    return marks[rank][0] if rank in marks else group.step.began_at.get(rank, otherwise)


def _next_step(current: GroupStep) -> None:
    """Short steps are taken together, so that a moment's trouble is not six steps of it."""
    current.signatures.clear()
    for lateness in current.late.values():
        lateness.earlier_ns, lateness.step_ns = lateness.earlier_ns + lateness.step_ns, 0


def _starts_step(group: Group, call: Call, length_ns: int) -> bool:
    current = group.step
    group.has_steps |= call.starts_step
    if not current.matches:
        return False
    if call.starts_step or current.matches >= _MAX_MATCHES:
        return True
    if length_ns > (_LONGEST_MARKED_STEP_NS if group.has_steps else _LONGEST_GUESSED_STEP_NS):
        return True
    if group.has_steps:
        return False
    signature = (call.op, None if call.uneven else call.bytes)
    if signature not in current.signatures:
        # Where sizes do not recur, the operation has to do.
        return signature not in group.counts and any(op == call.op for op, _ in current.signatures)
    # Without step tags, a step is over when the rarest of its recurring collectives comes again.
    count = group.counts[signature]
    return all(group.counts[other] >= count or group.counts[other] == 1 for other in current.signatures)


def _is_uneventful(group: Group, length_ns: int) -> bool:
    """A trace without marks can have a hundred like collectives in a step, and a straggler be late for one of them.

    So there a step goes on until some rank has been about as late as ranks lately are.
    """
    late_ns = max((lateness.most_ns for lateness in group.step.late.values()), default=0)
    is_event = 4 * late_ns >= group.latest_ns
    # Profilers start one after another, which the first collectives make up for.
    group.latest_ns = max(_FADING * group.latest_ns, late_ns) if group.agreed > 3 else 0
    return not is_event and length_ns <= _LONGEST_GUESSED_STEP_NS and group.step.matches < _MAX_MATCHES


def _count_transfer(call: Call, size: int, context: Context) -> None:
    """A wait is only the part of a transfer that nothing hid, so it gives no bandwidth."""
    tally = context.figures.collective(call.op, call.bytes)
    tally.transfer.add(call.duration_ns)
    if call.bytes and call.duration_ns and call.op in BUS_FACTORS and not call.awaited:
        per_second = call.bytes * SECOND_NS // call.duration_ns
        tally.algorithm_bandwidth.add(per_second)
        tally.bus_bandwidth.add(per_second * BUS_FACTORS[call.op] * (size - 1) // size)


def _add_transfers(current: GroupStep, signature: Signature, count: int, transfers_ns: int) -> None:
    if signature in current.transfers or len(current.transfers) < MAX_SIGNATURES:
        before, total_ns = current.transfers.get(signature, (0, 0))
        current.transfers[signature] = (before + count, total_ns + transfers_ns)


def _add_waiting(job: Job, calls: dict[int, Call], transfer_ns: int, context: Context) -> None:
    """Collectives that overlap share their wait, so a rank's waiting is a union of intervals on its own clock."""
    waited, latest = context.figures.waited_ns, job.latest_waits
    places, froms_at, untils_at = latest.slots.by_rank, latest.from_at, latest.until_at
    heat = context.figures.heat_of(job.attempt)
    (column, into_ns, until_ns), slots = heat.place(calls, transfer_ns, job.live), heat.slots.by_rank
    for rank, call in calls.items():
        wait_ns = call.duration_ns - transfer_ns
        place, until_at = places[rank], call.begin_ns + wait_ns
        if call.begin_ns >= untils_at[place]:
            froms_at[place], untils_at[place] = call.begin_ns, until_at
        elif until_at > (since_at := froms_at[place]):
            wait_ns -= min(until_at, untils_at[place]) - max(call.begin_ns, since_at)
            froms_at[place], untils_at[place] = min(call.begin_ns, since_at), max(until_at, untils_at[place])
        waited[rank] = waited.get(rank, 0) + wait_ns
        if wait_ns <= into_ns:
            column[slots[rank]] += wait_ns
        else:
            heat.spread(rank, until_ns, wait_ns)


def _add_lateness(job: Job, group: Group, calls: dict[int, Call], by_duration: list[tuple[int, int]]) -> None:
    middle = len(by_duration) // 2
    middle_ns, middle_rank = by_duration[middle]
    peer, late = calls[middle_rank], group.step.late
    peer_queued = peer.host.queued if peer.host else None
    synchronous = peer.host is not None and (peer.host.launch_end or 0) <= -middle_ns
    blocking = synchronous or job.role_of(group) == "tensor" or peer.op not in _OVERLAPPED
    for duration_ns, rank in by_duration[:middle]:
        late_ns, call = middle_ns - duration_ns, calls[rank]
        lateness = late.get(rank) or late.setdefault(rank, Lateness())
        added_ns = call.begin_ns - lateness.until_at
        if added_ns > late_ns or not lateness.until_at:
            added_ns = late_ns
        if added_ns > 0:
            lateness.until_at = call.begin_ns
            lateness.union_ns += added_ns
            lateness.blocking_ns += added_ns if blocking else 0
        if late_ns > lateness.step_ns:
            lateness.step_ns = late_ns
        if late_ns > lateness.most_ns:
            queued = call.host.queued if call.host else None
            lateness.most_ns = late_ns
            lateness.queue_excess_ns = None if queued is None or peer_queued is None else queued - peer_queued
    late[by_duration[0][1]].last += 1
