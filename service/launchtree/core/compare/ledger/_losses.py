"""What one rank costs its job in a step, against the peers of its stage.

A step is as long as its busiest rank's own time, and the transfers. A rank's own time has no waiting in it, so one that
is late only because it was held up elsewhere stands out from nobody.
"""

from statistics import median_low

import numpy as np

from launchtree.core.compare._observations import LostTime
from launchtree.core.compare._table import (
    COLLECTIVES,
    COMPUTE,
    EXPOSED,
    GC,
    INPUT,
    MAX_LATE,
    Arrival,
    Indices,
    Ledger,
    Step,
    Times,
)

_LEAST_SHARE = 0.002
"""Of a step. No two ranks are closer than this."""


def middle(values: Times, stages: Indices, *, high: bool = False) -> Times:
    """For each rank the median of its stage, without the NaNs. Of two in the middle it is the lower, or the higher."""
    order, sizes = np.argsort(values), np.bincount(stages)
    # Small integers are sorted by counting, which is several times as quick as `lexsort`.
    order = order[np.argsort(stages[order].astype(np.min_scalar_type(len(sizes))), kind="stable")]
    known = np.bincount(stages[~np.isnan(values)], minlength=len(sizes))
    at = np.cumsum(sizes) - sizes + np.maximum(known - (not high), 0) // 2
    return np.asarray(values[order[at]][stages])


def skew_of(table: Times, stages: Indices) -> Times:
    """By how much each rank's step differs in length from the middle of its stage."""
    lengths = table[: EXPOSED + 1].sum(axis=0)
    return np.asarray(np.maximum(lengths - middle(lengths, stages), middle(lengths, stages, high=True) - lengths))


def even_length_ns(step: Step) -> float:
    """The step's length if no rank had more to do than the middle one."""
    own = np.sort(step.table[:EXPOSED, ~np.isnan(step.table[0])].sum(axis=0, dtype=np.float64))
    return float(step.length_ns - (own[-1] - own[(len(own) - 1) // 2]))


def transfer_of(table: Times) -> float:
    """The part `transfer`. All ranks of a pipeline wait in its bubble, so sends and receives do not count."""
    return float(np.nanmin(table[[EXPOSED, COLLECTIVES]]))


def transfer_ns(step: Step) -> float:
    """The least that any rank was held up by communication of any kind."""
    return float(np.nanmin(step.table[EXPOSED]))


def lost_by_rank(
    ledger: Ledger, step: Step, steps: int, arrivals: dict[int, Arrival], *, guessed: bool
) -> dict[int, LostTime]:
    """What each would cost if it were the only one that is slow. The step is the sum of so many `steps`."""
    table, stages = step.table, ledger.stages
    own = table[:EXPOSED].sum(axis=0)
    usual = middle(own, stages)
    lost = np.minimum(own - usual, middle(table[EXPOSED], stages, high=True) - table[EXPOSED])
    if stages.any():
        lost = _in_a_pipeline(step, stages, lost, own - np.nanmax(usual))
    late = np.flatnonzero(lost > _LEAST_SHARE * step.length_ns)
    if not late.size:
        return {}
    late = late[np.argsort(-lost[late], kind="stable")[:MAX_LATE]]
    owns = [each.table[:EXPOSED].sum(axis=0) for each in ledger.window[-steps:]]
    late_in = sum(2 * steps * (each - middle(each, stages))[late] >= lost[late] for each in owns) if steps > 1 else 1
    figures = [lost[late], np.ones(len(late)) * np.maximum(late_in, 1)]
    for row in (INPUT, COMPUTE, GC):
        figures += [table[row, late], middle(table[row], stages)[late]]
    figures.append(skew_of(table, stages)[late] if guessed else np.zeros(len(late)))
    found = {}
    for rank, each in zip(ledger.ranks_at(late), np.array(figures).T.tolist(), strict=True):
        lost_ns, late_steps, input_ns, peer_input_ns, compute_ns, peer_compute_ns, gc_ns, peer_gc_ns = map(
            int, each[:-1]
        )
        queued = _share_queued(arrivals.get(rank), rank)
        found[rank] = LostTime(
            lost_ns=lost_ns,
            last=late_steps,
            input_ns=input_ns,
            peer_input_ns=peer_input_ns,
            compute_ns=compute_ns,
            peer_compute_ns=peer_compute_ns,
            queue_excess_ns=int(lost_ns * (queued or 0)),
            launches_seen=queued is not None or compute_ns > 0,
            gc_ns=gc_ns,
            peer_gc_ns=peer_gc_ns,
            skew_ns=int(each[-1]),
        )
    return found


def _in_a_pipeline(step: Step, stages: Indices, excess: Times, over_heaviest: Times) -> Times:
    """One micro-batch goes through every stage in turn, and the others wait for the slowest stage only.

    The bubble hides some of a delay too. What is left, the other replicas spend in their collectives.
    """
    alone = 1 / max(step.microbatches, 1)
    lost = np.minimum(excess, alone * excess + (1 - alone) * np.maximum(over_heaviest, 0))
    collectives = step.table[COLLECTIVES]
    peers = middle(collectives, stages, high=True)
    return np.where(peers > 0, np.minimum(lost, peers - collectives), lost)


def _share_queued(arrival: Arrival | None, rank: int) -> float | None:
    """How much of its lateness its task spent in the device's queue. None if launches have no times."""
    if arrival is None:
        return None
    queued = {r: call.host.queued for r, call in arrival.calls.items() if call.host and call.host.queued is not None}
    own_ns = queued.pop(rank, None)
    if own_ns is None or not queued:
        return None
    return min(1, max(0, (own_ns - median_low(queued.values())) / arrival.late_ns))
