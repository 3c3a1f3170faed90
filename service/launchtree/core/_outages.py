"""Puts the frames that an outage of their partition held up back at the times at which they were due.

Producers keep their frames through an outage, and each sends its own in one burst. By their arrival, every rank would
have been silent, and one would have lived through the whole outage before the next began. So where the log has a gap,
the watermark stays at its start until the sources are back, and two things say when a frame was due: how long its
producer says that it waited, and its source's own clock since the frame before. Either can only err on the late side.
Stage 2 is told of each source that has lost frames, or is still not back when the watermark moves on.
"""

from collections.abc import Iterable, Iterator, Mapping, Sized

from launchtree.core._limits import RECONNECT_NS, SECOND_NS
from launchtree.core._stage1 import SourceId, Stage1
from launchtree.wire._frames import Frame

_GAP_NS = 5 * SECOND_NS // 2
_LONG_GAP_NS = 5 * SECOND_NS
"""It can distort the start of a job that began in it, so sources that nobody has heard yet are awaited too."""
_ON_TIME_NS = SECOND_NS
_MOST_GAPS = 4
"""So many in a row count as one outage. Without a limit, a dead source could be awaited for ever."""


class Outages:
    def __init__(self, stage: Stage1, known_ns: int = 0) -> None:
        """`known_ns` is a time before any outage that is going on, for a partition with no source to tell that."""
        self._known_ns = known_ns
        self.reached_ns = 0
        """The log time up to which the partition has been read."""
        self._gap_ns: tuple[int, int] | None = None
        """The start and the end of the gap, while sources are awaited."""
        self._stage = stage
        self._awaited: dict[SourceId, int | None] = {}
        """Each with the arrival of its latest frame since the gap."""
        self._awaits_newcomers = False
        self._gaps = 0

    @property
    def is_waiting(self) -> bool:
        return self._gap_ns is not None

    @property
    def watermark_ns(self) -> int:
        return self._gap_ns[0] if self._gap_ns else self.reached_ns

    def advance(self, now_ns: int) -> None:
        last_ns = self.reached_ns or self._last_heard_ns(self._known_ns or now_ns)
        self.reached_ns = max(self.reached_ns, now_ns)
        is_gap = now_ns - last_ns >= _GAP_NS
        if self._gap_ns:
            start_ns, end_ns = self._gap_ns
            if is_gap and self._gaps < _MOST_GAPS and (self._awaited or self._heard_since(last_ns - _GAP_NS)):
                self._gap_ns, self._gaps = (start_ns, now_ns), self._gaps + 1
                self._awaited = dict.fromkeys([*self._awaited, *self._heard_since(start_ns)])
                self._awaits_newcomers = now_ns - start_ns >= _LONG_GAP_NS
            elif now_ns - end_ns >= (RECONNECT_NS if self._awaited else min(RECONNECT_NS, 2 * (end_ns - start_ns))):
                for identity, back_ns in sorted(self._awaited.items()):
                    if back_ns is None or now_ns - back_ns < _LONG_GAP_NS:  # Else it came back, and has fallen silent.
                        self._stage.note_overdue(identity, self._gap_ns)
                self._gap_ns = None
        if self._gap_ns is None and is_gap:
            self._awaited, self._gaps = dict.fromkeys(self._heard_since(last_ns - _GAP_NS)), 1
            self._awaits_newcomers = now_ns - last_ns >= _LONG_GAP_NS
            self._gap_ns = (last_ns, now_ns) if self._awaited or self._awaits_newcomers else None

    def consume(
        self, frame: Frame, skipped: Mapping[str, int], arrived_ns: int, waited_ns: int = 0, events: Sized | None = None
    ) -> None:
        if not self.reached_ns and waited_ns >= _LONG_GAP_NS:  # Nobody knows when this outage began.
            self._known_ns = 1
        self.advance(arrived_ns)
        if self._gap_ns is not None:
            identity = (frame.job, frame.attempt, frame.source)
            due_ns = max(self._gap_ns[0], self._due_ns(identity, frame.sent_ns, arrived_ns, waited_ns))
            source = self._stage.sources.get(identity)
            if source and frame.seq > source.memory.seen.last + 1:  # Its producer had to give some up.
                self._stage.note_overdue(identity, self._gap_ns, frame.seq - source.memory.seen.last - 1)
            is_on_time = arrived_ns - due_ns < _ON_TIME_NS
            if is_on_time or frame.ended is not None:
                self._awaited.pop(identity, None)
            elif identity in self._awaited:
                self._awaited[identity] = arrived_ns
            if not is_on_time:
                arrived_ns = due_ns
            elif not (self._awaited or self._awaits_newcomers):
                self._gap_ns = None
        self._stage.consume(frame, skipped, arrived_ns, self._gap_ns, events)

    def consume_steady(self, frames: Iterable[tuple[bytes, int]]) -> tuple[int, dict[int, Exception]]:
        """As in `Stage1`, while there is no outage."""
        return (0, {}) if self._gap_ns or not self.reached_ns else self._stage.consume_steady(self._until_gap(frames))

    def _until_gap(self, frames: Iterable[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
        for frame in frames:
            if frame[1] > self.reached_ns:
                if frame[1] - self.reached_ns >= _GAP_NS:
                    return
                self.reached_ns = frame[1]
            yield frame

    def _due_ns(self, identity: SourceId, sent_ns: int | None, arrived_ns: int, waited_ns: int) -> int:
        if sent_ns is None:  # A recording is due whenever it comes.
            return arrived_ns
        source = self._stage.sources.get(identity)
        if source is None or (clock_ns := source.joiner.clock_ns) is None:
            return arrived_ns - waited_ns
        heard_ns = source.memory.heard_ns
        return max(heard_ns, min(heard_ns + sent_ns - clock_ns, arrived_ns - waited_ns))

    def _last_heard_ns(self, default_ns: int) -> int:
        return max((source.memory.heard_ns for source in self._stage.sources.values()), default=default_ns)

    def _heard_since(self, since_ns: int) -> set[SourceId]:
        return {
            identity
            for identity, source in self._stage.sources.items()
            if source.joiner.is_live and source.memory.heard_ns > since_ns
        }
