"""Stragglers: ranks that keep arriving last, through their own fault, and cost the others real time.

A round is a *hit* on a rank when two measures agree that it cost a set share of the step. One is how late it came.
The other is how much less time it spent exposed in communication, over all its groups, than its peers did. The second
clears a victim, which is late here only because it waited elsewhere, and discounts waiting that compute hid.

Somebody is always last, so hits alone accuse nobody. A rank is a straggler when its recent hits are many, and too many
to be chance at the rate at which the group's other ranks get hits of that size.
"""

from math import comb, exp, lgamma
from statistics import median_high, median_low

from msgspec.structs import astuple

from launchtree.core._findings import caveats, evidence_of, named, open_finding, resolve, revise
from launchtree.core._job import Context, Episode, Hit, Job, Lane, Round, Verdict
from launchtree.core._limits import SECOND_NS
from launchtree.core._pipelines import mixes_stages
from launchtree.core._words import duration
from launchtree.wire._summaries import Totals

_HISTORY = 128
_WINDOW = 32
_MAX_HITS = 4096
"""Over a group's history."""
_CHANCE = 1e-4
"""The most that a healthy job may risk, in one round, of one false accusation. It shrinks as the history grows, to
2e-8: a job takes millions of steps, while a recording of eight still has to be judged."""
_SHORT_HISTORY = 8
_LEAST_LOST_NS = SECOND_NS // 5
_FEWEST_ROUNDS = 4
_QUIET_ROUNDS = 5
_CRITICAL_SHARE = 0.25


def judge_round(job: Job, lane: Lane, finished: Round, context: Context, *, last: bool) -> int:
    """Returns the round's length, or 0 if it is unknown."""
    spent = _spent(job, lane, finished)
    if not spent:
        return 0
    span_ns = median_low(length_ns for length_ns, _ in spent.values())
    if len(spent) < 2 or not finished.late or span_ns <= 0 or mixes_stages(job, lane, finished):
        return span_ns
    hits = _hits(job, lane, finished, {rank: totals for rank, (_, totals) in spent.items()}, span_ns, context)
    verdict = Verdict(finished.first, span_ns, sum(finished.ops.values()), len(spent), hits)
    lane.verdicts.append(verdict)
    while len(lane.verdicts) > _HISTORY or (
        len(lane.verdicts) > _WINDOW and sum(len(v.hits) for v in lane.verdicts) > _MAX_HITS
    ):
        del lane.verdicts[0]
    for rank in [rank for rank in lane.stragglers if rank in spent]:
        _follow(job, lane, rank, finished, context)
    needed = context.thresholds.straggler_steps
    if last:  # a short recording will get no longer
        needed = min(needed, max(_FEWEST_ROUNDS, len(lane.verdicts)))
    for rank in sorted(hits.keys() - lane.stragglers.keys()):
        if streak := _streak(job, lane, rank, needed, context):
            _accuse(job, lane, rank, streak, finished, context)
    return span_ns


def _spent(job: Job, lane: Lane, finished: Round) -> dict[int, tuple[int, Totals]]:
    """For each rank with an undisturbed round: the round's length and where the time went."""
    spent, marks = {}, {}
    for rank, call in finished.latest.items():
        assert call.totals is not None
        now, end_at = call.totals, call.begin_ns + call.duration_ns
        marks[rank] = (end_at, now)
        if rank in lane.marks:
            began_at, then = lane.marks[rank]
        elif not lane.marks and not job.live and rank in finished.began_at:
            # A recording's sums start with the recording.
            began_at, then = (
                finished.began_at[rank] - (finished.late[rank].most_ns if rank in finished.late else 0),
                Totals(),
            )
        else:
            continue
        if now.disturbances == then.disturbances:
            spent[rank] = (
                end_at - began_at,
                Totals(
                    now.exposed_ns - then.exposed_ns,
                    now.elsewhere_ns - then.elsewhere_ns,
                    now.compute_ns - then.compute_ns,
                    now.input_ns - then.input_ns,
                ),
            )
    lane.marks = marks
    return spent


def _hits(
    job: Job, lane: Lane, finished: Round, spent: dict[int, Totals], span_ns: int, context: Context
) -> dict[int, Hit]:
    peers = spent.values()
    exposed_ns, elsewhere_ns = median_high(t.exposed_ns for t in peers), median_low(t.elsewhere_ns for t in peers)
    compute_ns, input_ns = median_low(t.compute_ns for t in peers), median_low(t.input_ns for t in peers)
    hits = {}
    for rank, late in finished.late.items():
        own = spent.get(rank)
        if own is None:
            continue
        late_ns = late.union_ns
        if not compute_ns:
            # With no compute reported, hidden waiting cannot be told from exposed: count only what is certain.
            late_ns = max(late.blocking_ns, late.most_ns) - max(0, own.elsewhere_ns - elsewhere_ns)
        lost_ns = min(late_ns, exposed_ns - own.exposed_ns, span_ns)
        if lost_ns <= 0:
            continue
        _add_caused(job, lane, rank, lost_ns, context)
        if lost_ns >= context.thresholds.straggler_share * span_ns / 2:
            queue_ns = max(0, late.queue_excess_ns or 0) * lost_ns // max(1, late.most_ns)
            seen = int(late.queue_excess_ns is not None)
            hits[rank] = Hit(
                lost_ns,
                0,
                late.last,
                0,
                1,
                own.input_ns,
                input_ns,
                own.compute_ns,
                compute_ns,
                min(queue_ns, lost_ns),
                seen,
            )
    return hits


def _add_caused(job: Job, lane: Lane, rank: int, lost_ns: int, context: Context) -> None:
    """Each of a rank's groups sees the same loss or a part of it, so only the group that saw most counts."""
    member, caused = job.members[rank], context.tally.caused_ns
    lane.caused_ns[rank] = total_ns = lane.caused_ns.get(rank, 0) + lost_ns
    if total_ns > member.caused_ns:
        caused[rank] = caused.get(rank, 0) + total_ns - member.caused_ns
        member.caused_ns = total_ns


def _streak(job: Job, lane: Lane, rank: int, needed: int, context: Context) -> list[Verdict]:
    """The longest run of recent rounds over which a rank is a straggler, if there is one."""
    thresholds = context.thresholds
    recent = lane.verdicts[-max(_WINDOW, 2 * needed) :]
    losses = [verdict.hits[rank].lost_ns if rank in verdict.hits else 0 for verdict in recent]
    if sum(map(bool, losses)) < needed:
        return []
    typical_ns = median_low([lost_ns for lost_ns in losses if lost_ns][-needed:])
    clear = [2 * lost_ns >= typical_ns for lost_ns in losses]
    for start in range(len(recent) - needed + 1):
        rounds, hits = len(recent) - start, sum(clear[start:])
        if not clear[start] or hits < needed or hits * (2 if lane.has_steps else 4) < rounds:
            continue
        # One long pause must not make up the share.
        lost_ns = sum(min(lost_ns, 2 * typical_ns) for lost_ns in losses[start:])
        span_ns = rounds * median_low(verdict.span_ns for verdict in recent[start:])
        if not lane.has_steps:
            span_ns = sum(verdict.span_ns for verdict in recent[start:])
        if lost_ns < max(_LEAST_LOST_NS, thresholds.straggler_share * span_ns):
            continue
        tail = _chance(hits, rounds, *_hits_on_others(lane, rank, rounds, typical_ns // 2))
        if tail * len(job.members) < _CHANCE * min(1, _SHORT_HISTORY / len(lane.verdicts)) ** 3:
            return recent[start:]
    return []


def _chance(hits: int, rounds: int, seen: int, chances: int) -> float:
    """Of at least so many hits, at a rate that is only known from `seen` in `chances`: a beta-binomial tail."""

    def log_beta(a: float, b: float) -> float:
        return lgamma(a) + lgamma(b) - lgamma(a + b)

    a, b = seen + 0.1, max(0, chances - seen) + 0.5
    return sum(comb(rounds, k) * exp(log_beta(a + k, b + rounds - k) - log_beta(a, b)) for k in range(hits, rounds + 1))


def _hits_on_others(lane: Lane, rank: int, rounds: int, least_ns: int) -> tuple[int, int]:
    """How many hits of this size the group's ranks got, in how many chances, without the suspect and its like."""
    earlier, streak = lane.verdicts[:-rounds], lane.verdicts[-rounds:]
    counts: dict[int, int] = {}
    for verdict in streak:
        for other, hit in verdict.hits.items():
            if hit.lost_ns >= least_ns:
                counts[other] = counts.get(other, 0) + 1
    alike = {other for other, count in counts.items() if count >= 0.8 * max(counts[rank], rounds)} | {rank}
    left_out = alike if 2 * len(alike) <= streak[-1].ranks else {rank}
    left_out |= {other for other, episode in lane.stragglers.items() if _is_steady(episode)}
    hits = sum(count for other, count in counts.items() if other not in left_out)
    hits += sum(hit.lost_ns >= least_ns and other not in left_out for v in earlier for other, hit in v.hits.items())
    chances = sum(max(0, verdict.ranks - len(left_out)) for verdict in lane.verdicts)
    return hits, chances


def _is_steady(episode: Episode) -> bool:
    """Whether its hits were surely a fault. Leaving others out of a group's noise would let one error breed more."""
    return episode.total.rounds >= 0.9 * episode.length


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
        evidence = evidence_of(job, finished.worst, lane.size or job.world_size, [rank])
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
            for old in lane.verdicts[-episode.length - episode.quiet :] if _is_steady(episode) else ():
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
    calls = f"{total.last:,} of {total.calls:,} {'collective' if others or not op else op} calls"
    cost = f"{duration(total.lost_ns)} ({100 * total.lost_ns / total.span_ns:.0f} % of the time)"
    caveat = caveats(job, len(finished.latest), lane.size or job.world_size)
    return cause, f"{named(job, [rank])} reached {calls} last and cost {cost}: {why}{caveat}"
