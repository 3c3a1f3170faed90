"""One spelling of collective operations for all vendors, and of a group's members."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

_OPS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "batchsendrecv": "batch_send_recv",
    "sendrecv": "batch_send_recv",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "receive": "recv",
    "recv": "recv",
    "send": "send",
}
"""Longer spellings stand before those that they contain."""

POINT_TO_POINT = frozenset({"send", "recv", "batch_send_recv"})
NEED_EVERY_RANK = frozenset({"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier", None})
"""No rank finishes one of these before all have entered it. An undescribed collective is taken to be one."""
BLOCKING = "blocking"
"""The name of a communication during which its rank does no work."""
AWAITED = "awaited"
"""The name of a communication whose execution is only its rank's wait for it, and so says nothing of bandwidth."""
FIRST_BUCKET = "first_bucket"
"""The name of the first communication that a backward pass starts without waiting for it."""
GRAPH_LAUNCHES = ("cudaGraphLaunch", "cuGraphLaunch", "hipGraphLaunch")
"""How the name of a launch begins that replays a graph."""


def sizes_may_differ(op: str | None, uneven: bool) -> bool:
    return uneven or (op or "").endswith(("all_to_all", "v"))


@lru_cache(maxsize=1024)
def op_name(spelling: str) -> str:
    """`_allgather_base`, `nccl:all_gather` and `hcom_allGather_` are all `all_gather`; an unknown name is tidied."""
    letters = re.sub(r"[^a-z]", "", spelling.lower())
    for key, op in _OPS.items():
        if key in letters:
            return op
    bare = re.sub(r"^(\w+::?|hcom_)", "", spelling)
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", bare)).strip("_").lower() or "unknown"


@lru_cache(maxsize=1024)
def is_v_variant(spelling: str) -> bool:
    """Whether ranks may rightly differ in size, as in `allgatherv`. `op_name` drops that."""
    return re.search(r"(?i:(all_?to_?all|gather|scatter)_?vc?)(?![a-z0-9]|[A-Z]{2})", spelling) is not None


def member_runs(ranks: Sequence[int]) -> tuple[tuple[int, int, int], ...]:
    """Ranks as runs of (first, count, stride), which keeps the usual strided group to one run."""
    runs: list[tuple[int, int, int]] = []
    for rank in ranks:
        if runs:
            first, count, stride = runs[-1]
            if rank == first + count * stride or (count == 1 and rank > first):
                runs[-1] = (first, count + 1, (rank - first) // count)
                continue
        runs.append((rank, 1, 1))
    return tuple(runs)


def members_of(runs: Iterable[tuple[int, int, int]]) -> Iterable[int]:
    for first, count, stride in runs:
        yield from range(first, first + count * stride, stride)
