"""The sums that are made event by event, where the event is: kinds, drops, and each operator's calls and time."""

from collections import Counter, defaultdict

from launchtree.core._limits import OTHER

PHASES = ("plan", "execute", "l0", "infer_shape", "tiling", "launch")
Figures = tuple[int, ...]
"""An operator's sums at one moment."""
NOTHING: Figures = (0, 0, 0, 0, 0)


class OperatorTally:
    __slots__ = ("cache_hits", "cache_lookups", "count", "device_ns", "total_ns")

    def __init__(self) -> None:
        self.count = self.total_ns = self.device_ns = self.cache_lookups = self.cache_hits = 0

    def cost_ns(self) -> int:
        return self.total_ns if self.total_ns > self.device_ns else self.device_ns

    def figures(self) -> Figures:
        return self.count, self.total_ns, self.device_ns, self.cache_lookups, self.cache_hits

    def add(self, other: "OperatorTally") -> None:
        self.count += other.count
        self.total_ns += other.total_ns
        self.device_ns += other.device_ns
        self.cache_lookups += other.cache_lookups
        self.cache_hits += other.cache_hits

    def grow(self, before: Figures, now: Figures) -> None:
        self.count += now[0] - before[0]
        self.total_ns += now[1] - before[1]
        self.device_ns += now[2] - before[2]
        self.cache_lookups += now[3] - before[3]
        self.cache_hits += now[4] - before[4]


class Names(defaultdict[str, OperatorTally]):
    """One phase's operators. Between frames, `trim` holds them to `most` names by folding the cheap ones into `other`.

    A name that returns starts again at 0, and so one that is costly only by its many calls might never get ahead. It is
    therefore also ranked by the most that it can have cost: its sum, and the most that any name had when it was folded
    away (the Space-Saving method). A quarter of the room goes to the best by each ranking, and half to newcomers.
    """

    def __init__(self, most: int) -> None:
        super().__init__(OperatorTally)
        self._most = most
        self._folded_ns = 0
        """The most that a name without a tally can have cost."""
        self._earlier_ns: dict[str, int] = {}
        """That figure, as it stood when each of the names that were kept came."""

    def trim(self) -> None:
        if len(self) <= self._most:
            return
        rest, room = self.pop(OTHER, None) or OperatorTally(), self._most // 4
        earlier_ns, folded_ns = self._earlier_ns.get, self._folded_ns
        costs = {name: tally.cost_ns() for name, tally in self.items()}
        ranked = sorted(costs, key=costs.__getitem__, reverse=True)
        at_most = {name: costs[name] + earlier_ns(name, folded_ns) for name in ranked[room:]}
        ranked[room:] = sorted(at_most, key=at_most.__getitem__, reverse=True)
        self._earlier_ns = {name: earlier_ns(name, folded_ns) for name in ranked[: 2 * room]}
        self._folded_ns = max(folded_ns, at_most[ranked[2 * room]])
        for name in ranked[2 * room :]:
            rest.add(self.pop(name))
        self[OTHER] = rest


Operators = dict[str, Names]
"""By phase."""


class Counts:
    """One job's events by kind, and what was dropped by reason."""

    def __init__(self) -> None:
        self.events: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()

    def drop(self, reason: str, count: int = 1) -> None:
        if count > 0:
            self.dropped[reason] += count
