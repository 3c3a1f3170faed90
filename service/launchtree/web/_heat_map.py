"""The geometry of the heat map. Its scale is the same for every job."""

from bisect import bisect_right
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from launchtree.core._words import duration
from launchtree.wire._history import HeatGrid, HeatRow

STEPS = (3, 6, 12, 25, 50)
"""The percent of the time from which each shade holds."""
_LEVELS = [bisect_right(STEPS, percent) for percent in range(101)]
_LABEL_PIXELS = 15


class Row(NamedTuple):
    of: HeatRow
    top: int
    height: int
    labelled: bool = False


class HeatMap(NamedTuple):
    rows: list[Row]
    paths: dict[str, str]
    """By shade. x is in columns, y in pixels."""
    columns: int
    height: int
    ticks: list[tuple[float, str]]


def heat_map(grid: HeatGrid) -> HeatMap:
    rows, top, pixels = [], 0, max(4, min(24, 256 // len(grid.rows)))
    paths: defaultdict[str, str] = defaultdict(str)
    for row in grid.rows:
        height = max(pixels, _LABEL_PIXELS) if row.marked else pixels
        rows.append(Row(row, top, height))
        left, drawn = 0, height - (height > 8)
        for shade, run in groupby(map(_shade, row.causing, row.waiting)):
            width = len(list(run))
            paths[shade] += f"M{left} {top}h{width}v{drawn}h-{width}z"
            left += width
        top += height
    ticks = [(part, _elapsed(grid.since_ns + part * grid.span_ns)) for part in (0, 0.5, 1)]
    return HeatMap(_labelled(rows), paths, len(grid.rows[0].causing), top, ticks)


def _shade(causing: int, waiting: int) -> str:
    """A band that has a culprit and victims shows the culprit."""
    return f"hot{level}" if (level := _LEVELS[causing]) else f"cold{_LEVELS[waiting]}"


def _labelled(rows: list[Row]) -> list[Row]:
    """Marked rows have a label, and as many others as there is room for."""
    taken = [row.top + row.height / 2 for row in rows if row.of.marked]
    found = []
    for row in rows:
        middle, room = row.top + row.height / 2, _LABEL_PIXELS * (1 if row.height >= _LABEL_PIXELS else 2)
        fits = all(abs(middle - other) >= room for other in taken)
        taken += [middle] * fits
        found.append(row._replace(labelled=fits or row.of.marked))
    return found


def _elapsed(time_ns: float) -> str:
    minutes = round(time_ns / 60e9)
    return "0" if not time_ns else duration(time_ns) if minutes < 10 else f"{minutes // 60}:{minutes % 60:02} h"
