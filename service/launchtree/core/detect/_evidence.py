"""The parts that findings are made of: ranks by name, caveats, and a collective across ranks."""

from collections.abc import Iterable, Mapping

from launchtree.core._words import rank_list
from launchtree.core.compare._job import Job
from launchtree.core.compare.life._pace import is_under_way
from launchtree.wire._findings import Evidence, RankPart, RankProcess
from launchtree.wire._limits import MAX_INTEGER
from launchtree.wire._summaries import Call

MAX_PARTS = 16
WAITING_IN = "waiting in "
"""Begins the state of a rank that waits in another operation than the evidence's."""
_UNNAMED = "a collective"


def nodes_of(job: Job, ranks: Iterable[int]) -> list[str]:
    return sorted({node for rank in ranks if rank in job.members and (node := job.members[rank].node)})


def process_of(job: Job, rank: int) -> RankProcess:
    member = job.members.get(rank)
    if member is None:
        return RankProcess(rank)
    return RankProcess(rank, member.node, member.pod, member.pid, member.local_rank, member.device)


def step_of(job: Job, ranks: Iterable[int]) -> int | None:
    """The earliest step that these ranks are in or, if they mark none, that any is."""
    if not job.pace.steps and is_under_way(job):
        return None  # Its loop has no optimizer, so its first step never ends.
    own = [step for rank in ranks if rank in job.members and (step := job.members[rank].step) is not None]
    return min(own or (m.step for m in job.members.values() if m.step is not None), default=None)


def named(job: Job, ranks: Iterable[int]) -> str:
    """`rank 2 on node-a`, or `ranks 2-3`."""
    ranks = list(ranks)
    nodes = nodes_of(job, ranks)
    is_one_of_several = len(nodes) == 1 and any(m.node and m.node != nodes[0] for m in job.members.values())
    where = f" on {nodes[0]}" if is_one_of_several else ""
    return f"rank{'s' * (len(ranks) > 1)} {rank_list(ranks)}{where}"


def caveats(job: Job, reporting: int, size: int | None) -> str:
    notes = [f"only {reporting} of {size} ranks reported"] if size and reporting < size else []
    notes += ["some frames were lost"] if job.lost_frames else []
    return f" ({'; '.join(notes)})" if notes else ""


def sample(ranks: Iterable[int], culprits: Iterable[int]) -> list[int]:
    chosen = sorted(culprits)[: MAX_PARTS // 2]
    others = sorted(set(ranks) - set(chosen))
    room = MAX_PARTS - len(chosen)
    return sorted(chosen + others[:: max(1, len(others) // room)][:room])


def evidence_of(job: Job, calls: Mapping[int, Call], size: int | None, culprits: Iterable[int] = ()) -> Evidence:
    if not calls:
        return Evidence()
    shown = sample(calls, (rank for rank in culprits if rank in calls))
    typical = calls[shown[0]]
    parts = [part_of(job, rank, calls[rank]) for rank in shown]
    return Evidence(typical.group, size, len(calls), typical.seq, typical.op, typical.bytes, parts)


def part_of(job: Job, rank: int, call: Call | None = None) -> RankPart:
    node = job.members[rank].node if rank in job.members else None
    if call is None or call.host is None:
        return RankPart(rank, node, None, None, None, None, None, None, None, None)
    host, begin_ns = call.host, -call.duration_ns
    before = (host.launch_begin, host.launch_end, host.communication_begin, host.communication_end, host.queued)
    a, b, c, d, e = (None if ns is None else max(begin_ns - ns, -MAX_INTEGER) for ns in before)
    return RankPart(rank, node, host.name, host.tasks, a, b, c, d, e, begin_ns)


def described(call: Call) -> str:
    size = "" if call.bytes is None else f" of {call.bytes:,} bytes"
    return f"{call.op or _UNNAMED}{size}{f' ({call.dtype})' if call.dtype else ''}"


def own_op(part: RankPart, *, unlike: bool) -> str | None:
    """The operation that a part's state names. Where the calls are `unlike`, each state is a call `described`."""
    state = part.state or ""
    if not unlike:
        return state.removeprefix(WAITING_IN) if state.startswith(WAITING_IN) else None
    op = state.partition(" of ")[0].partition(" (")[0]
    return op if op not in ("", _UNNAMED) else None
