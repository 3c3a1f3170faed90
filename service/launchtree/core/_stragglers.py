"""Stragglers: ranks that keep arriving last, through their own fault, and cost the others real time."""

from statistics import median_low

from msgspec.structs import astuple

from launchtree.core._charges import hits_in, spent_in
from launchtree.core._findings import caveats, evidence_of, named, open_finding, resolve, revise
from launchtree.core._job import Context, Episode, Hit, Job, Lane, Round, Verdict
from launchtree.core._limits import MAX_FINDINGS
from launchtree.core._pipelines import mixes_stages
from launchtree.core._streaks import WINDOW, is_steady, streak_of
from launchtree.core._words import duration
from launchtree.wire._collectives import NEED_EVERY_RANK

_HISTORY = 128
_MAX_HITS = 4096
"""Over a group's history."""
_FEWEST_ROUNDS = 4
_MAX_SUSPECTS = 16
_QUIET_ROUNDS = 5
_CRITICAL_SHARE = 0.25


def judge_round(job: Job, lane: Lane, finished: Round, context: Context, *, last: bool) -> int:
    """Returns the round's length, or 0 if it is unknown."""
    spent = spent_in(job, lane, finished)
    if not spent:
        return 0
    span_ns = median_low(length_ns for length_ns, _ in spent.values())
    if len(spent) < 2 or not finished.late or span_ns <= 0 or NEED_EVERY_RANK.isdisjoint(finished.ops):
        return span_ns
    if mixes_stages(job, lane, finished):
        return span_ns
    hits = hits_in(job, lane, finished, {rank: totals for rank, (_, totals) in spent.items()}, span_ns, context)
    verdict = Verdict(finished.first, span_ns, sum(finished.ops.values()), len(spent), hits)
    lane.verdicts.append(verdict)
    while len(lane.verdicts) > _HISTORY or (
        len(lane.verdicts) > WINDOW and sum(len(v.hits) for v in lane.verdicts) > _MAX_HITS
    ):
        del lane.verdicts[0]
    for rank in [rank for rank in lane.stragglers if rank in spent]:
        _follow(job, lane, rank, finished, context)
    needed = context.thresholds.straggler_steps
    if last:  # a short recording will get no longer
        needed = min(needed, max(_FEWEST_ROUNDS, len(lane.verdicts)))
    # Where very many ranks are slow, the worst are enough, and each suspect costs a pass over the history.
    suspects = sorted(hits.keys() - lane.stragglers.keys(), key=lambda rank: (-hits[rank].lost_ns, rank))
    for rank in suspects[: min(_MAX_SUSPECTS, max(0, MAX_FINDINGS - len(lane.stragglers)))]:
        if streak := streak_of(job, lane, rank, needed, context):
            _accuse(job, lane, rank, streak, finished, context)
    return span_ns


def _add(total: Hit, verdict: Verdict, rank: int) -> Hit:
    total = Hit(*map(sum, zip(astuple(total), astuple(verdict.hits.get(rank, Hit())), strict=True)))
    total.span_ns += verdict.span_ns
    total.calls += verdict.calls
    return total


def _accuse(job: Job, lane: Lane, rank: int, streak: list[Verdict], finished: Round, context: Context) -> None:
    episode = lane.stragglers[rank] = Episode(length=len(streak))
    for verdict in streak:
        episode.total = _add(episode.total, verdict, rank)
    about = f"straggler:{rank}"
    if about not in job.findings:
        cause, summary = _explained(job, lane, rank, episode.total, finished)
        evidence = evidence_of(job, finished.worst, job.size_of(lane), [rank])
        onset = (lane.group, streak[0].first)
        open_finding(
            job,
            context,
            about,
            onset,
            ranks=[rank],
            cause=cause,
            lost_ns=episode.total.lost_ns,
            summary=summary,
            evidence=evidence,
        )


def _follow(job: Job, lane: Lane, rank: int, finished: Round, context: Context) -> None:
    episode, about, verdict = lane.stragglers[rank], f"straggler:{rank}", lane.verdicts[-1]
    hit = verdict.hits.get(rank)
    if hit is None or (
        4 * hit.lost_ns * episode.total.rounds < episode.total.lost_ns
        and hit.lost_ns < context.thresholds.straggler_share * verdict.span_ns
    ):
        episode.quiet += 1
        if episode.quiet >= _QUIET_ROUNDS:
            del lane.stragglers[rank]
            for old in lane.verdicts[-episode.length - episode.quiet :] if is_steady(episode) else ():
                old.hits.pop(rank, None)
            if not any(rank in other.stragglers for other in job.lanes.values()):
                resolve(job, context, about)
        return
    for verdict in lane.verdicts[-1 - episode.quiet :]:
        episode.total = _add(episode.total, verdict, rank)
    episode.length += 1 + episode.quiet
    episode.quiet, total, finding = 0, episode.total, job.findings.get(about)
    # Each of its groups sees the same loss, or a part of it.
    if finding is not None and total.lost_ns >= (finding.lost_ns or 0):
        finding.cause, summary = _explained(job, lane, rank, total, finished)
        critical = total.lost_ns >= max(context.thresholds.critical_ns, _CRITICAL_SHARE * total.span_ns)
        revise(job, context, about, total.lost_ns, summary, critical=critical)


def _explained(job: Job, lane: Lane, rank: int, total: Hit, finished: Round) -> tuple[str, str]:
    """The cause, which shows on the culprit's own clock, and the sentence."""

    def each(time_ns: int) -> str:
        return duration(time_ns / total.rounds)

    input_ns, compute_ns = total.input_ns - total.peer_input_ns, total.compute_ns - total.peer_compute_ns
    if 2 * input_ns >= total.lost_ns and input_ns >= compute_ns:
        cause, why = (
            "input",
            f"its input fetch takes {each(total.input_ns)} against {each(total.peer_input_ns)} on its peers",
        )
    elif 2 * compute_ns >= total.lost_ns:
        cause, why = (
            "device",
            f"its compute takes {each(total.compute_ns)} against {each(total.peer_compute_ns)} on its peers",
        )
    elif 2 * total.queue_excess_ns >= total.lost_ns:
        cause, why = "device", "it launches them in time, but they queue behind other work on its device"
    elif 2 * total.launches_seen >= total.rounds:
        cause, why = "host", f"its host launches them {each(total.lost_ns)} late, and its device starts them at once"
    else:
        cause, why = "unknown", "its events do not show why"
    op, *others = finished.ops
    calls = f"{total.calls:,} {'collective' if others or not op else op} calls"
    came = f"reached {total.last:,} of {calls} last" if total.last else f"kept coming late to {calls}"
    cost = f"{duration(total.lost_ns)} ({100 * total.lost_ns / total.span_ns:.0f} % of the time)"
    caveat = caveats(job, len(lane.reached), job.size_of(lane))
    return cause, f"{named(job, [rank])} {came} and cost {cost}: {why}{caveat}"
