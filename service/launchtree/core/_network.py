"""A slow network: a group's transfer time rose against its own history for the same operations and sizes."""

from statistics import median_low

from launchtree.core._findings import evidence_of, named, nodes_of, open_finding, resolve, revise
from launchtree.core._job import Context, Episode, Job, Lane, Round
from launchtree.core._limits import MAX_SIGNATURES
from launchtree.core._words import duration, size

_HISTORY = 32
_LEAST_HISTORY = 4
_ROUNDS = 5
"""In a row, to open and to resolve."""
_LEAST_LOST_NS = 10**7


def judge_round(job: Job, lane: Lane, finished: Round, span_ns: int, context: Context) -> None:
    took_ns = usual_ns = high_ns = 0
    for signature, (count, total_ns) in finished.transfers.items():
        history = sorted(lane.transfers.get(signature, ()))
        if len(history) >= _LEAST_HISTORY:
            took_ns += total_ns
            usual_ns += count * median_low(history)
            high_ns += count * history[(len(history) - 1) * 9 // 10]
    thresholds, about = context.thresholds, f"slow_network:{lane.group}"
    # A rise that costs next to nothing, or that stays within the group's own jitter, is none.
    least_ns = max(
        thresholds.slow_network_factor * usual_ns,
        2 * high_ns - usual_ns,
        usual_ns + thresholds.straggler_share * span_ns / 2,
    )
    if usual_ns and span_ns and took_ns > least_ns:
        _note_slow(job, lane, finished, took_ns, usual_ns, context)
        return
    for signature, (count, total_ns) in finished.transfers.items():
        if signature not in lane.transfers and len(lane.transfers) >= MAX_SIGNATURES:
            del lane.transfers[next(iter(lane.transfers))]
        if about not in job.findings or len(lane.transfers.get(signature, ())) < _LEAST_HISTORY:
            lane.transfers[signature] = [*lane.transfers.get(signature, ()), total_ns // count][-_HISTORY:]
    if usual_ns:
        lane.slow.quiet += 1
        if about not in job.findings or lane.slow.quiet >= _ROUNDS:
            lane.slow = Episode()
            resolve(job, context, about)


def _note_slow(job: Job, lane: Lane, finished: Round, took_ns: int, usual_ns: int, context: Context) -> None:
    total, about = lane.slow.total, f"slow_network:{lane.group}"
    if not total.rounds:
        lane.slow_since = finished.first
    lane.slow.quiet = 0
    total.rounds += 1
    total.lost_ns += took_ns - usual_ns
    if total.rounds < _ROUNDS or total.lost_ns < _LEAST_LOST_NS:
        return
    (op, count), (calls, total_ns) = max(
        finished.transfers.items(), key=lambda item: item[1][1] * (item[0] in lane.transfers)
    )
    nodes = nodes_of(job, lane.reached)
    where = named(job, lane.reached) + (f" on {len(nodes)} nodes" if nodes[1:] else "")
    now, before = duration(total_ns / calls), duration(median_low(lane.transfers[op, count]))
    summary = (
        f"transfers in group {lane.group} ({where}) take {took_ns / usual_ns:.1f} times as long as before: "
        f"{op} of {size(count or 0)} takes {now} against {before}"
    )
    if about in job.findings:
        revise(job, context, about, total.lost_ns, summary)
    else:
        evidence = evidence_of(job, finished.worst, job.size_of(lane))
        open_finding(job, context, about, lane.slow_since, lost_ns=total.lost_ns, summary=summary, evidence=evidence)
