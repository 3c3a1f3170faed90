"""Figures by operator and phase, with a cap on names."""

from collections.abc import Iterable

from launchtree.core._limits import MAX_OPERATORS, OTHER

_LABEL_CHARACTERS = 160
PHASES = ("plan", "execute", "l0", "infer_shape", "tiling", "launch")


class OperatorTally:
    __slots__ = ("cache_hits", "cache_lookups", "count", "device_ns", "total_ns")

    def __init__(self) -> None:
        self.count = self.total_ns = self.device_ns = self.cache_lookups = self.cache_hits = 0

    def add(self, other: "OperatorTally") -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class Names(dict[str, OperatorTally]):
    """One phase's operators. Past `most` names, the rest share one tally."""

    def __init__(self, most: int) -> None:
        self._most = most

    def __missing__(self, name: str) -> OperatorTally:
        if len(self) < self._most:
            return self.setdefault(name, OperatorTally())
        return self.get(OTHER) or self.setdefault(OTHER, OperatorTally())


Operators = dict[str, Names]
"""By phase."""


def over_ranks(tables: Iterable[Operators]) -> Operators:
    """One table for a job, with names that are fit to be labels."""
    merged = {phase: Names(MAX_OPERATORS) for phase in PHASES}
    for table in tables:
        for phase, names in table.items():
            for name, tally in names.items():
                merged[phase][name[:_LABEL_CHARACTERS]].add(tally)
    return merged
