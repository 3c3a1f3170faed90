"""Whether a rank's hits are more than chance.

Somebody is always last, so hits alone accuse nobody. A rank is a straggler when its recent hits are many, and too many
to be chance at the rate at which the group's other ranks get hits of that size.
"""

from math import comb, exp, lgamma
from statistics import median_low

from launchtree.core._job import Context, Episode, Job, Lane, Verdict
from launchtree.core._limits import SECOND_NS

WINDOW = 32
_CHANCE = 1e-4
"""The most that a healthy job may risk, in one round, of one false accusation. It shrinks as the history grows, to
2e-8: a job takes millions of steps, while a recording of eight still has to be judged."""
_SHORT_HISTORY = 8
_LEAST_LOST_NS = SECOND_NS // 5


def streak_of(job: Job, lane: Lane, rank: int, needed: int, context: Context) -> list[Verdict]:
    """The longest run of recent rounds over which a rank is a straggler, if there is one."""
    thresholds = context.thresholds
    recent = lane.verdicts[-max(WINDOW, 2 * needed) :]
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
    left_out |= {other for other, episode in lane.stragglers.items() if is_steady(episode)}
    hits = sum(count for other, count in counts.items() if other not in left_out)
    hits += sum(hit.lost_ns >= least_ns and other not in left_out for v in earlier for other, hit in v.hits.items())
    chances = sum(max(0, verdict.ranks - len(left_out)) for verdict in lane.verdicts)
    return hits, chances


def is_steady(episode: Episode) -> bool:
    """Whether its hits were surely a fault. Leaving others out of a group's noise would let one error breed more."""
    return episode.total.rounds >= 0.9 * episode.length
