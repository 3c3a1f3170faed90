"""The kinds of call that a large job has made, by the numbers that its rows have for them. It is plain data."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from launchtree.wire._collectives import sizes_may_differ
from launchtree.wire._heartbeats import kind_from
from launchtree.wire._summaries import CallKind


class CallKinds:
    def __init__(self, kinds: Iterable[CallKind] = ()) -> None:
        self.all = list(kinds)
        self._numbers = {kind: number for number, kind in enumerate(self.all)}
        self._by_bytes: dict[bytes, int] = {}
        self._groups: dict[str, int] = {}
        self._alike: dict[object, int] = {}
        self._columns = np.zeros((4, 0), np.int64)

    def __len__(self) -> int:
        return len(self.all)

    def number_of(self, kind: CallKind) -> int:
        if (number := self._numbers.setdefault(kind, len(self.all))) == len(self.all):
            self.all.append(kind)
        return number

    def numbers_of(self, packed: list[bytes]) -> list[int]:
        try:
            return list(map(self._by_bytes.__getitem__, packed))
        except KeyError:
            self._by_bytes |= {each: self.number_of(kind_from(each)) for each in packed if each not in self._by_bytes}
            return self.numbers_of(packed)

    def describe(self) -> tuple[list[str], NDArray[np.int64]]:
        """The groups' names, and four columns by kind.

        They are its group, a number that kinds share if they agree, whether sizes may differ, and the group's size.
        """
        groups, alike = self._groups, self._alike
        if new := self.all[self._columns.shape[1] :]:
            rows = [
                (
                    groups.setdefault(group, len(groups)),
                    alike.setdefault((op, size, dtype, uneven), len(alike)),
                    sizes_may_differ(op, uneven),
                    size or 0,
                )
                for group, op, size, dtype, uneven, *_ in new
            ]
            self._columns = np.hstack((self._columns, np.array(rows, np.int64).T))
        return list(groups), self._columns
