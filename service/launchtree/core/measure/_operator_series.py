"""Which of a job's operators have series of their own, and what those have counted.

The sums of `Names` can fall, when a name is folded away and returns, and a counter must not. So a series adds up what
its name has gained from one reading to the next, and `other` is whatever the total has beyond the series. A name that
gets a series leaves its past in `other`, and one that loses its series adds to it.
"""

from collections.abc import Iterable
from heapq import nlargest

from launchtree.core._counts import NOTHING, Figures, OperatorTally
from launchtree.core._limits import MAX_OPERATORS, OTHER

_LABEL_CHARACTERS = 160
_HEAD_START = 1.1
"""A name must cost this many times as much as one with a series to take its place, so that equals do not take turns."""


class OperatorSeries:
    def __init__(self) -> None:
        self._series: dict[str, OperatorTally] = {}
        self._read: dict[OperatorTally, Figures] = {}
        """As they stood at the last reading."""

    def read(self, operators: Iterable[tuple[str, OperatorTally]]) -> dict[str, OperatorTally]:
        """The series by label, given all the sums as they stand now. A name may come once for each rank."""
        labelled = [(name[:_LABEL_CHARACTERS], tally) for name, tally in operators]
        before, self._read = self._read, {tally: tally.figures() for _, tally in labelled}
        self._choose(labelled)
        for label, tally in labelled:
            if (series := self._series.get(label)) is not None:
                series.grow(before.get(tally, NOTHING), self._read[tally])
        rest = OperatorTally()
        rest.grow(_sum(series.figures() for series in self._series.values()), _sum(self._read.values()))
        return self._series if rest.figures() == NOTHING else self._series | {OTHER: rest}

    def _choose(self, labelled: list[tuple[str, OperatorTally]]) -> None:
        costs: dict[str, float] = dict.fromkeys(self._series, 0)
        for label, tally in labelled:
            costs[label] = costs.get(label, 0) + tally.cost_ns()
        costs.pop(OTHER, None)
        if len(costs) > MAX_OPERATORS:
            for label, series in self._series.items():
                costs[label] = _HEAD_START * max(costs[label], series.cost_ns())
        chosen = nlargest(MAX_OPERATORS, costs, key=costs.__getitem__)
        self._series = {label: self._series.get(label) or OperatorTally() for label in chosen}


def _sum(figures: Iterable[Figures]) -> Figures:
    return tuple(map(sum, zip(NOTHING, *figures, strict=True)))
