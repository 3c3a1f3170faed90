"""Whether guessed numbers pair each rank's calls with the right ones of its peers.

Ranks finish a collective together, so the time from one end to the next is the same on all their clocks. A rank whose
times fit its peers' much better a few collectives earlier or later is shifted. Where all times are alike, a shift
cannot be seen, and changes little.
"""

import numpy as np
from numpy.typing import NDArray

from launchtree.wire._summaries import Call

_MOST_SHIFT = 4
_FEWEST = 8
"""Pairs of times that a fit rests on."""
_MEMORY = 0.95
_BETTER = 4
_LEAST_SHARE, _CLOSE_SHARE = 0.02, 0.1
"""Of the time between two collectives: an error that matters, and one that is still a good fit."""
_APART_SHARE = 0.1


class Alignment:
    """Of a group with these ranks. It is in no checkpoint, since a few collectives bring it back."""

    def __init__(self, ranks: list[int]) -> None:
        self.ranks = ranks
        self.calls = 0
        """Those that it has found in step."""
        self._ends: list[int] = []
        self._times: list[NDArray[np.float64]] = []
        """The latest first."""
        self._shifted: set[int] = set()
        self._errors = np.zeros((2 * _MOST_SHIFT + 1, len(ranks)))
        """By shift, from the most negative, and by rank: against the first rank's times."""
        self._weights = np.zeros(2 * _MOST_SHIFT + 1)
        self._elapsed, self._excess = np.zeros(len(ranks)), np.zeros(len(ranks))

    def in_step(self, calls: dict[int, Call]) -> dict[int, Call]:
        """Take the next collective, and return the calls of the most ranks that are in step with each other.

        If it lacks a rank, the next times span two collectives, on all ranks alike.
        """
        if len(calls) == len(self.ranks):
            ends = [calls[rank].begin_ns + calls[rank].duration_ns for rank in self.ranks]
            if self._ends:
                self._add(np.array([float(end - before) for end, before in zip(ends, self._ends, strict=True)]))
                durations = np.array([float(calls[rank].duration_ns) for rank in self.ranks])
                self._excess += durations - np.sort(durations)[len(durations) // 2]
            self._ends = ends
        kept = {rank: call for rank, call in calls.items() if rank not in self._shifted}
        self.calls += len(kept)
        return kept

    def seems_several(self) -> bool:
        """In one group, ranks keep one pace, and most of them wait for one that is late. These do not."""
        apart_ns = max(np.ptp(self._elapsed), self._excess.max())
        return bool(apart_ns > _APART_SHARE * self._elapsed.max())

    def _add(self, latest: NDArray[np.float64]) -> None:
        self._times = [latest, *self._times[:_MOST_SHIFT]]
        self._elapsed += latest
        times, count = np.array(self._times), len(self._times)
        ahead, behind = np.abs(times - latest[0]), np.abs(latest - times[:, :1])
        rows = slice(_MOST_SHIFT + 1 - count, _MOST_SHIFT + count)
        self._errors[rows] = _MEMORY * self._errors[rows] + np.concatenate((behind[:0:-1], ahead))
        self._weights[rows] = _MEMORY * self._weights[rows] + 1
        is_tried = self._weights >= sum(_MEMORY**age for age in range(_FEWEST)) - 1e-9
        if is_tried.sum() < 3:
            return
        means = np.where(is_tried[:, None], self._errors / np.maximum(self._weights, 1)[:, None], np.inf)
        as_numbered, best, usual_ns = means[_MOST_SHIFT], means.min(axis=0), np.median(np.abs(times))
        is_off = (as_numbered > np.maximum(_BETTER * best, _LEAST_SHARE * usual_ns)) & (best < _CLOSE_SHARE * usual_ns)
        shifts = np.where(is_off, means.argmin(axis=0), _MOST_SHIFT)
        commonest = np.bincount(shifts).argmax()
        self._shifted = {rank for rank, shift in zip(self.ranks, shifts.tolist(), strict=True) if shift != commonest}
