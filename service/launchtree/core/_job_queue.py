"""One job's summaries that wait for a partition that is behind, packed and in the order of the events' log."""

from collections.abc import Iterator
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from launchtree.core._limits import MAX_ATTEMPTS_OF_JOB, MAX_RANKS
from launchtree.core.compare._presence import Watermarks
from launchtree.wire._decoding import decode_forwarded
from launchtree.wire._encoding import encode_one
from launchtree.wire._frames import BESIDE_LIVE, WITNESS
from launchtree.wire._heartbeats import contents_of
from launchtree.wire._summaries import Heartbeats, Summary

Due = tuple[int, int, Summary | Heartbeats]
"""A summary's log time, its partition, and itself. Summaries that share columns go as one, at the time of the last."""
_AT_ONCE = 32
_ENTRY_BYTES = 320
"""What Python needs for an entry beside its packed summary."""


class _Entry(NamedTuple):
    at_ns: int
    offset: int
    place: int
    """In its record."""
    attempt: str | None
    """None if it need not wait for ranks that have not been heard."""
    packed: bytes


class Cut(NamedTuple):
    """What has been let go for want of room, to be read again: all from `at_ns` on, and none before `offset`."""

    at_ns: int
    offset: int
    attempt: str | None


def arrival_of(summary: Summary | Heartbeats) -> int:
    return max(summary.arrived_ns) if isinstance(summary, Heartbeats) else summary.arrived_ns


class JobQueue:
    def __init__(self, watermarks: dict[int, int], partitions: int) -> None:
        self.bytes = 0
        self.cut: Cut | None = None
        self.latest_ns = 0
        """Of all its summaries."""
        self.taken_ns = 0
        """Of the last that stage 2 was given."""
        self.looked_ns = 0
        self.watermarks = Watermarks(0)
        """As they were at that time."""
        self.next_offset = 0
        """It has seen the records before this one, which matters when they are read again for another job."""
        self.reached = dict(watermarks)
        """For each partition, the log time up to which the job's summaries have come here."""
        self._partitions = partitions
        self._own_partitions: set[int] = set()
        self._heard: dict[str, set[int] | None] = {}
        """By attempt: the ranks that have been heard, or None once all have."""
        self._attempt: str | None = None
        self._entries: list[_Entry] = []

    def advance(self, watermarks: dict[int, int], partitions: int) -> None:
        self._partitions = partitions
        for partition, watermark_ns in watermarks.items():
            self.reached[partition] = max(self.reached.get(partition, 0), watermark_ns)

    def add(self, summary: Summary | Heartbeats, partition: int, offset: int, place: int) -> Iterator[Due]:
        """Yields what is due now."""
        at_ns = max(self.reached.get(partition, 0), arrival_of(summary))
        if isinstance(summary, Heartbeats) or summary.outage_ns is None:
            self.reached[partition] = at_ns
        self.latest_ns = max(self.latest_ns, at_ns)
        attempt = self._note_rank(summary, partition)
        yield from self.take_due(at_ns)
        if self.cut is not None and at_ns >= self.cut.at_ns:
            return
        if (not self._entries or at_ns < self._entries[0].at_ns) and at_ns <= self._due_ns(attempt):
            yield at_ns, partition, summary
        else:
            packed = encode_one(partition, summary)
            heappush(self._entries, _Entry(at_ns, offset, place, attempt, packed))
            self.bytes += len(packed) + _ENTRY_BYTES

    def has_due(self) -> bool:
        return bool(self._entries) and self._entries[0].at_ns <= self._due_ns(self._entries[0].attempt)

    def take_due(self, until_ns: float = inf) -> Iterator[Due]:
        """Only a few, since one watermark can make minutes of work due."""
        for _ in range(_AT_ONCE):
            if not self.has_due() or self._entries[0].at_ns > until_ns:
                return
            yield self._take()

    def take_all(self) -> Iterator[Due]:
        while self._entries:
            yield self._take()

    def set_clock(self, now_ns: int) -> None:
        self.looked_ns = now_ns
        self.watermarks.advance({each: min(at_ns, now_ns) for each, at_ns in self.reached.items()}, self._partitions)

    def waiting_ns(self) -> int | None:
        """The log time of the earliest summary that has not been taken."""
        return self._entries[0].at_ns if self._entries else self.cut.at_ns if self.cut else None

    def present_ns(self) -> int:
        """How far the job's time has come."""
        due_ns = self._due_ns(self._attempt)
        return min(due_ns, self.waiting_ns() or due_ns)

    def first_offset(self) -> int | None:
        """Of the records that it has not finished with."""
        offsets = [entry.offset for entry in self._entries]
        return min([*offsets, self.cut.offset] if self.cut else offsets, default=None)

    def halve(self) -> None:
        """Let go of the later half."""
        entries = self._entries
        entries.sort()
        middle = entries[len(entries) // 2]
        self._entries = [entry for entry in entries if entry.at_ns < middle.at_ns]
        offset = min(entry.offset for entry in entries[len(self._entries) :])
        self.cut = Cut(middle.at_ns, min(offset, self.cut.offset) if self.cut else offset, middle.attempt)
        self.bytes = sum(len(entry.packed) + _ENTRY_BYTES for entry in self._entries)

    def is_stuck_at_cut(self) -> bool:
        return self.cut is not None and not self._entries and self.cut.at_ns <= self._due_ns(self.cut.attempt)

    def go_back(self) -> None:
        """What was let go will come again. Its first summary is due, so each reading gets further."""
        assert self.cut is not None
        self.reached = {partition: min(at_ns, self.cut.at_ns) for partition, at_ns in self.reached.items()}
        self.next_offset, self.cut = self.cut.offset, None

    def forget_offsets(self) -> None:
        self._entries = [entry._replace(offset=0, place=place) for place, entry in enumerate(sorted(self._entries))]
        self.next_offset, self.cut = 0, None

    def _take(self) -> Due:
        entry = heappop(self._entries)
        self.bytes -= len(entry.packed) + _ENTRY_BYTES
        record = decode_forwarded(entry.packed)
        return entry.at_ns, record.partition, contents_of(record)[0]

    def _due_ns(self, attempt: str | None) -> int:
        """A rank that has not been heard could be in any partition."""
        everywhere = range(self._partitions)
        all_heard = attempt is None or self._heard.get(attempt, ()) is None
        awaited = [each for each in self._own_partitions if each in everywhere] if all_heard else everywhere
        return min((self.reached.get(each, 0) for each in awaited or everywhere), default=0)

    def _note_rank(self, summary: Summary | Heartbeats, partition: int) -> str | None:
        self._own_partitions.add(partition)
        if BESIDE_LIVE in summary.capabilities:
            return None
        attempt = self._attempt = summary.attempt
        if attempt not in self._heard and len(self._heard) >= MAX_ATTEMPTS_OF_JOB:
            del self._heard[next(iter(self._heard))]
        heard = self._heard.setdefault(attempt, set())
        if heard is not None and WITNESS not in summary.capabilities and len(heard) < MAX_RANKS:
            heard.update(summary.rank if isinstance(summary, Heartbeats) else [summary.rank])
            if len(heard) >= (summary.world_size or MAX_RANKS):
                self._heard[attempt] = None
        return attempt
