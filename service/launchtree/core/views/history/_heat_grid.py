"""Thins a heat map to what can be drawn.

An average over a band of ranks would hide one straggler. So a band shows the rank that cost most and the one that
waited least, and a rank that a finding names has a row to itself.
"""

from collections.abc import Iterable
from itertools import groupby
from math import ceil

import numpy as np

from launchtree.core.compare._job import Job
from launchtree.core.measure._heat import Heat
from launchtree.wire._history import HeatGrid, HeatRow

_MOST_BANDS = 64
_MOST_MARKED = 8
_FEWEST_COLUMNS = 8
_MOST_COLUMNS = 60


def heat_grid(job: Job, heat: Heat, culprits: Iterable[int], step_ns: int) -> HeatGrid:
    slot_of = heat.slots.by_rank
    marked = set([rank for rank in dict.fromkeys(culprits) if rank in slot_of][:_MOST_MARKED])
    ranks, count = sorted(slot_of), len(heat.columns)
    band = 1 << (ceil(len(ranks) / _MOST_BANDS) - 1).bit_length()
    runs = groupby(range(len(ranks)), lambda at: (at // band, ranks[at] if ranks[at] in marked else None))
    tops = [next(run) for _, run in runs]
    # Columns narrower than a step would show the step's rhythm instead of the ranks.
    merged = max(min(round(step_ns / heat.width_ns), count // _FEWEST_COLUMNS), ceil(count / _MOST_COLUMNS))
    lefts, slots = np.arange(0, count, merged), [slot_of[rank] for rank in ranks]
    widths = np.diff(lefts, append=count)[:, None]
    layers = []
    for columns, of_band in ((heat.caused, np.maximum), (heat.columns, np.minimum)):
        shares = np.array(columns)[:, slots] / float(heat.width_ns)
        cells = of_band.reduceat(np.add.reduceat(shares, lefts) / widths, tops, axis=1).clip(0, 1)
        totals = of_band.reduceat(shares.mean(axis=0, dtype=float), tops).clip(0, 1)
        layers.append((totals.round(4).tolist(), np.rint(100 * cells.T).astype(int).tolist()))
    (caused, causing), (waited, waiting) = layers
    rows = [
        HeatRow(ranks[top], ranks[end - 1], ranks[top] in marked, caused[at], waited[at], causing[at], waiting[at])
        for at, (top, end) in enumerate(zip(tops, [*tops[1:], len(ranks)], strict=True))
    ]
    return HeatGrid(
        job=job.name,
        clock_ns=job.clock_ns,
        attempt=job.attempt,
        created_ns=job.created_ns,
        since_ns=heat.first * heat.width_ns,
        span_ns=count * heat.width_ns,
        rows=rows,
    )
