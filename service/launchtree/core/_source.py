"""One source in stage 1: its events go to be joined and measured, and each frame gives a summary."""

from collections.abc import Sized

from msgspec import Struct, field
from msgspec.structs import replace

from launchtree.core._joiner import Trees
from launchtree.core._limits import MAX_REASONS
from launchtree.core._native import Joiners
from launchtree.core._seen import Seen
from launchtree.core.measure._measurer import Measurer
from launchtree.core.measure._summarising import WORKING
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._events import Membership
from launchtree.wire._frames import BESIDE_LIVE, UNCOVERED, WINDOW, Frame
from launchtree.wire._packing import is_of_large_job
from launchtree.wire._summaries import Summary, TensorChange


class Memory(Struct, gc=False):
    """What outlives a source's end, in case its frames are repeated or it was only paused."""

    seen: Seen = field(default_factory=Seen)
    heard_ns: int = 0
    """When its last record reached the log."""
    reported_drops: dict[str, int] = {}
    counters: dict[int, int] = {}
    """Trees so far, by thread, as they stood at its end."""
    first_number: int = 0
    """The join's, as it stood then."""
    first_seq: int = 0
    """Of the frame from which its trees are numbered."""


class Source:
    def __init__(self, first: Frame, memory: Memory, tally: JobTally, joiners: Joiners) -> None:
        self.header = replace(
            first, events=[], progress=[], ended=None, stack=(), ending=None, note=None, gc=(), samples=()
        )
        self.header.local_rank = self.header.started_ns = None  # only some frames have these
        self.identity = (first.job, first.attempt, first.source)
        self.memory = memory
        self.tally = tally
        self.joiner = joiners.new(self.header, tally)
        self.joiner.number_from(memory.first_seq)
        self.joiner.count_from(memory.counters, memory.first_number)
        memory.counters = {}
        self.measurer = Measurer(first.rank)

    def consume(
        self, frame: Frame, events: Sized | None, arrived_ns: int, lost_frames: int
    ) -> tuple[Summary, list[Trees]]:
        measurer, tally, count = self.measurer, self.tally, len(frame.events if events is None else events)
        if (frame.dropped and self._count_reported_drops(frame)) or lost_frames:
            measurer.tensors.interrupt()
        measurer.beside_live |= self._is_beside_live(frame)
        trees, counted = self.joiner.consume(frame, events, tally, lost_frames > 0, measurer.beside_live)
        memberships, changes = measurer.add(frame.events, tally)
        if UNCOVERED in frame.capabilities:
            tally.live_attempt = None
        elif counted and WINDOW not in frame.attempt:
            tally.live_attempt = frame.attempt
        all_trees = [trees] if frame.ended is None else [trees, self.close()]
        return self._summary(frame, arrived_ns, count, lost_frames, memberships, changes), all_trees

    def close(self) -> Trees:
        """Bring out or count everything that is held."""
        trees = self.joiner.close(self.tally, self.measurer.beside_live)
        self.measurer.close(self.tally)
        self.memory.counters, self.memory.first_number = self.joiner.counters()
        return trees

    def summary_of(self, frame: Frame, arrived_ns: int, events: int) -> Summary:
        """For a steady frame whose news is not."""
        return self._summary(frame, arrived_ns, events, 0, [], [])

    def last_word(self, arrived_ns: int, ended: str | None) -> Summary:
        """What stage 1 says in its name, under the last `seq` again."""
        return self._summary(replace(self.header, seq=self.memory.seen.last, ended=ended), arrived_ns, 0, 0, [], [])

    def _summary(
        self,
        frame: Frame,
        arrived_ns: int,
        events: int,
        lost_frames: int,
        memberships: list[Membership],
        changes: list[TensorChange],
    ) -> Summary:
        news = self.joiner.take_news(frame, arrived_ns > 0 and is_of_large_job(frame))
        summary = Summary(  # by position, which is much quicker than by name
            frame.attempt,
            frame.rank,
            frame.source,
            frame.seq,
            arrived_ns,
            frame.sent_ns,
            frame.world_size,
            frame.node,
            frame.device,
            frame.capabilities,
            None if frame.phase in WORKING else frame.phase,
            frame.ended,
            frame.progress,
            events - len(memberships),
            lost_frames,
            news.calls,
            memberships,
            news.peers,
            changes,
            news.step,
            news.step_ns,
            frame.pod,
            frame.pid,
            frame.local_rank,
            frame.started_ns,
            frame.stack,
            frame.ending,
            frame.note,
            news.step_times,
            frame.samples,
        )
        summary.kinds, summary.rows = news.kinds, news.rows
        if self.measurer.tensors.news:
            summary.finite = self.measurer.tensors.take_finite()
        if self.measurer.beside_live and BESIDE_LIVE not in summary.capabilities:
            summary.capabilities += (BESIDE_LIVE,)
        return summary

    def _is_beside_live(self, frame: Frame) -> bool:
        """A profiler window says so. One of c8da8e3 does not, and is known by its attempt."""
        live_attempt, is_window, _ = frame.attempt.rpartition(WINDOW)
        return BESIDE_LIVE in frame.capabilities or (bool(is_window) and live_attempt == self.tally.live_attempt)

    def _count_reported_drops(self, frame: Frame) -> bool:
        """Returns whether the producer has dropped anything since its last frame."""
        known, news = self.memory.reported_drops, False
        for reason, total in frame.dropped.items():
            if total > known.get(reason, 0) and (reason in known or len(known) < MAX_REASONS):
                self.tally.drop_reported(reason, total - known.get(reason, 0))
                known[reason], news = total, True
        return news
