"""A large job's unmatched calls, to their stored form and back."""

from array import array

import numpy as np

from launchtree.core.compare._rows import Unmatched
from launchtree.core.storage import _job_format as stored


def save_unmatched(live: Unmatched) -> stored.Unmatched:
    columns = (live.counts, live.ranks, live.kind_counts, live.own_kinds, live.left_ranks, live.left_ns)
    a, b, c, d, e, f = (np.asarray(column, "<i8").tobytes() for column in columns)
    return stored.Unmatched(bytes(live.rows), a, b, c, d, e, f, live.kinds, live.matched_ns)


def load_unmatched(saved: stored.Unmatched) -> Unmatched:
    columns = (saved.counts, saved.ranks, saved.kind_counts, saved.own_kinds, saved.left_ranks, saved.left_ns)
    a, b, c, d, e, f = (array("q", np.frombuffer(column, "<i8").astype(np.int64).tobytes()) for column in columns)
    numbers = {kind: number for number, kind in enumerate(saved.kinds)}
    return Unmatched(bytearray(saved.rows), a, b, c, d, e, f, saved.kinds, numbers, saved.matched_ns)
