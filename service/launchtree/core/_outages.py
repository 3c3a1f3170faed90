"""Puts the frames that an outage of their partition held up back at the times at which they were due.

Producers keep their frames through an outage, and each sends its own in one burst. By their arrival, every rank would
have been silent, and one would have lived through the whole outage before the next began. So where the log has a gap,
the watermark stays at its start until the sources are back, and their own clocks say how far apart their frames were.
"""

from launchtree.core._limits import RECONNECT_NS, SECOND_NS
from launchtree.core._stage1 import SourceId, Stage1
from launchtree.wire._frames import Frame

_GAP_NS = 5 * SECOND_NS // 2
_ON_TIME_NS = SECOND_NS
_MOST_GAPS = 4
"""So many in a row count as one outage. Without a limit, a dead source could be awaited for ever."""


class Outages:
    def __init__(self, stage: Stage1) -> None:
        self.reached_ns = 0
        """The log time up to which the partition has been read."""
        self.gap_ns: tuple[int, int] | None = None
        """The start and the end of the gap, while sources are awaited."""
        self._stage = stage
        self._awaited: set[SourceId] = set()
        self._gaps = 0

    @property
    def watermark_ns(self) -> int:
        return self.gap_ns[0] if self.gap_ns else self.reached_ns

    def advance(self, now_ns: int) -> None:
        sources = self._stage.sources
        last_ns = self.reached_ns or max((source.memory.heard_ns for source in sources.values()), default=now_ns)
        self.reached_ns = max(self.reached_ns, now_ns)
        is_gap = now_ns - last_ns >= _GAP_NS
        if self.gap_ns:
            start_ns, end_ns = self.gap_ns
            if self._awaited and is_gap and self._gaps < _MOST_GAPS:
                self.gap_ns, self._gaps = (start_ns, now_ns), self._gaps + 1
                self._awaited |= self._heard_since(start_ns)
            elif not self._awaited or now_ns - end_ns >= min(RECONNECT_NS, 2 * (end_ns - start_ns)):
                self.gap_ns = None
        if self.gap_ns is None and is_gap:
            self._awaited, self._gaps = self._heard_since(last_ns - _GAP_NS), 1
            self.gap_ns = (last_ns, now_ns) if self._awaited else None

    def due_ns(self, frame: Frame, arrived_ns: int) -> int:
        """Call it just before the frame is consumed."""
        self.advance(arrived_ns)
        identity = (frame.job, frame.attempt, frame.source)
        source = self._stage.sources.get(identity) if self.gap_ns else None
        if self.gap_ns is None or source is None or frame.sent_ns is None or source.join.clock_ns is None:
            return arrived_ns
        due_ns = max(self.gap_ns[0], source.memory.heard_ns + max(0, frame.sent_ns - source.join.clock_ns))
        is_on_time = arrived_ns - due_ns < _ON_TIME_NS
        if is_on_time or frame.ended is not None:
            self._awaited.discard(identity)
        if is_on_time and not self._awaited:
            self.gap_ns = None
        return arrived_ns if is_on_time else due_ns

    def _heard_since(self, since_ns: int) -> set[SourceId]:
        return {
            identity
            for identity, source in self._stage.sources.items()
            if source.measurer.summariser.is_live and source.memory.heard_ns > since_ns
        }
