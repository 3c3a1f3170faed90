"""What even work would gain over the ledger's window: the busiest rank's own time minus the mean over all ranks.

One share of that is a pipeline stage's against the others, and the rest falls on another rank each step.
"""

from collections.abc import Iterable
from math import sqrt

import numpy as np

from launchtree.core.compare._table import EXPOSED, GC, OWN_PARTS, WORK, Indices, Ledger, Times
from launchtree.core.compare.ledger._losses import middle, skew_of, transfer_of

_AS_HEAVY = 0.75
"""A stage with this much of the heaviest's excess is heavy too."""
_LEAST_GAIN = 0.5
"""Some schedules have a smaller bubble than the one that is reckoned with."""
_USUAL_SPREAD = 0.02
"""Of a rank's work, from one step to the next."""


class Unevenness:
    """Arrays over steps come first in a shape, and those over ranks last."""

    def __init__(self, ledger: Ledger, without: Iterable[int]) -> None:
        """The loss of the ranks `without` is charged elsewhere, so they count as the middle of their stage."""
        tables = np.array([step.table[: EXPOSED + 1] for step in ledger.window], np.float64)
        unknown = np.isnan(tables)
        means = np.where(unknown, 0, tables).sum(axis=0) / np.maximum((~unknown).sum(axis=0), 1)
        seen = ~unknown[:, 0].all(axis=0)
        kept = np.array(seen)
        kept[[ledger.columns[rank] for rank in without if rank in ledger.columns]] = False
        self.columns: Indices = np.flatnonzero(kept if kept.any() else seen)
        self.stages: Indices = np.unique(ledger.stages[self.columns], return_inverse=True)[1]
        tables = np.where(unknown, means, tables)[:, :, self.columns]
        self.parts: Times = tables[:, :EXPOSED]
        self.own: Times = self.parts.sum(axis=1)
        self.exposed: Times = tables[:, EXPOSED].mean(axis=1)
        """Nobody loses more than they wait."""
        self.levels: Times = middle(np.median(self.own, axis=0), self.stages)
        """Each rank's stage's usual own time."""
        self.microbatches = max(step.microbatches for step in ledger.window)
        self.lengths: Times = np.array([step.length_ns for step in ledger.window])
        self.transfers: Times = np.array([transfer_of(step.table) for step in ledger.window])

    def heavy(self) -> Indices:
        """The ranks of the heaviest stage, as places in `columns`. None if the stages are alike."""
        excess = self.levels - self.levels.mean()
        return np.flatnonzero(excess > _AS_HEAVY * excess.max()) if self.stages.any() else np.zeros(0, np.intp)

    def between_stages(self) -> float:
        """In a usual step."""
        return float(min(self.levels.max() - self.levels.mean(), np.median(self.exposed)))

    def of_heavy(self, heavy: Indices) -> Times:
        return np.asarray(np.clip(self.own[:, heavy].mean(axis=1) - self.own.mean(axis=1), 0, self.exposed))

    def gained_by_even_stages(self, excess: Times) -> Times:
        """One micro-batch passes through every stage in turn, however the work is split, and only the others queue at
        the heaviest. An early stage also works through the bubble, which even stages would have again."""
        if self.microbatches < 2:
            return excess
        queued = excess * (1 - 1 / self.microbatches)
        return np.asarray(np.clip(self.lengths - self._even_pipeline(), _LEAST_GAIN * queued, queued))

    def stalls(self) -> Times:
        """Where micro-batches differ in length, stages wait for each other although their sums are alike.

        That is what a step takes beyond an even pipeline's and the busiest rank's excess. Slow sends would show there
        too, so it counts only as far as the spread of the work can explain it: one deviation for each turn.
        """
        if self.microbatches < 2 or not self.stages.any():
            return np.zeros(len(self.lengths))
        work = self.parts[:, WORK]
        spread = np.median(np.abs(np.diff(work, axis=0))) - _USUAL_SPREAD * work.mean()
        most = max(0, spread) / sqrt(self.microbatches) * (self.microbatches + self.stages.max())
        return np.asarray(np.clip(self.lengths - self._even_pipeline() - self.transfers - self.of_busiest(), 0, most))

    def _even_pipeline(self) -> Times:
        return np.asarray(self.own.mean(axis=1) * (1 + self.stages.max() / self.microbatches))

    def of_busiest(self) -> Times:
        return np.asarray(np.clip(self.own.max(axis=1) - self.own.mean(axis=1), 0, self.exposed))

    def moving(self, *, gc_only: bool = False) -> Times:
        """What is left if each rank's usual time is taken as even."""
        own = self.parts[:, GC] if gc_only else self.own
        departure = own - own.mean(axis=0)
        return np.asarray(departure.max(axis=1) - departure.mean(axis=1))

    def busiest(self) -> tuple[Indices, float, str]:
        """Who is busiest for its stage in each step, the greatest share of the loss that one of them has, and the part
        in which they differ most."""
        departure = self.own - self.levels
        who, losses = departure.argmax(axis=1), departure.max(axis=1) - departure.mean(axis=1)
        parts = self.parts - self.parts.mean(axis=0)
        excess = (parts[np.arange(len(who)), :, who] - parts.mean(axis=2)).sum(axis=0)
        return who, float(np.bincount(who, losses).max() / max(losses.sum(), 1)), OWN_PARTS[int(excess.argmax())]


def usual_skews(ledger: Ledger) -> Times:
    """For each rank, by how much its step's length differs from its peers' in the middle step of the window."""
    return np.asarray(np.median(np.nan_to_num([skew_of(step.table, ledger.stages) for step in ledger.window]), axis=0))
