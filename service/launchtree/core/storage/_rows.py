"""A large job's packed calls, to their stored form and back."""

from array import array

import numpy as np

from launchtree.core.compare._kinds import CallKinds
from launchtree.core.compare._rows import PackedCalls, Unmatched
from launchtree.core.storage import _job_format as stored
from launchtree.wire._packing import KIND, ROW


def save_unmatched(live: Unmatched) -> stored.Unmatched:
    columns = (live.counts, live.ranks, live.kind_counts, live.own_kinds, live.left_ranks, live.left_ns)
    a, b, c, d, e, f = (np.asarray(column, "<i8").tobytes() for column in columns)
    return stored.Unmatched(b"".join(live.rows), a, b, c, d, e, f, live.kinds.all, live.matched_ns)


def load_unmatched(saved: stored.Unmatched) -> Unmatched:
    columns = (saved.counts, saved.ranks, saved.kind_counts, saved.own_kinds, saved.left_ranks, saved.left_ns)
    a, b, c, d, e, f = (array("q", np.frombuffer(column, "<i8").astype(np.int64).tobytes()) for column in columns)
    live = Unmatched([], 0, a, b, c, d, e, f, CallKinds(saved.kinds), saved.matched_ns)
    live.add(saved.rows)
    return live


def save_calls(live: object) -> stored.PackedCalls | None:
    """None unless they are packed."""
    if type(live) is not PackedCalls:
        return None
    kinds = {number: live.kinds[number] for number in dict.fromkeys(live.table()[:, KIND].tolist())}
    return stored.PackedCalls(list(live.places), live.rows, kinds)


def load_calls(saved: stored.PackedCalls, before: object = None) -> PackedCalls:
    if len(saved.rows) != len(saved.ranks) * ROW.size:
        raise ValueError("its packed calls are cut short")
    return PackedCalls(saved.rows, array("q", saved.ranks).tobytes(), saved.kinds, before)
