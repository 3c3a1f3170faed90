"""One source in stage 1: its events go to the join, and what the join finds goes on to be measured."""

from msgspec import Struct, field
from msgspec.structs import replace

from launchtree.core._limits import MAX_REASONS
from launchtree.core._seen import Seen
from launchtree.core.join._results import Results
from launchtree.core.join._rules import Join
from launchtree.core.join._shortcuts import route
from launchtree.core.join._threads import ThreadCache
from launchtree.core.measure._measurer import Measurer
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._dumps import DUMP
from launchtree.wire._frames import BESIDE_LIVE, UNCOVERED, WINDOW, Frame
from launchtree.wire._summaries import Summary
from launchtree.wire._trees import Tree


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
    def __init__(self, first: Frame, memory: Memory, tally: JobTally, *, publishes: bool) -> None:
        self.header = replace(
            first, events=[], progress=[], ended=None, stack=(), ending=None, note=None, gc=(), samples=()
        )
        self.header.local_rank = self.header.started_ns = None  # only some frames have these
        self.memory = memory
        self.tally = tally
        results = Results(self.header, memory.first_seq, publishes=publishes)
        self.join = Join(results, tally, tally.operators_of(first.rank))
        self.join.threads = {thread: ThreadCache(count) for thread, count in memory.counters.items()}
        self.join.first_number, memory.counters = memory.first_number, {}
        self.join.timed = DUMP not in first.capabilities
        self.measurer = Measurer(first.rank)

    def count_into(self, tally: JobTally) -> None:
        self.tally = self.join.counts = tally
        self.join.operators = tally.operators_of(self.header.rank)

    def consume(self, frame: Frame, lost_frames: int) -> list[Tree]:
        if self._count_reported_drops(frame) or lost_frames:
            self.measurer.tensors.interrupt()
        self.measurer.beside_live |= self._is_beside_live(frame)
        self.measurer.summariser.note_frame(frame, lost_frames)
        self.join.begin(frame)
        if frame.events:
            route(self.join, frame.events)
        self.join.end()
        counted, trees = self.tally.trees, self._hand_on()
        if UNCOVERED in frame.capabilities:
            self.tally.live_attempt = None
        elif self.tally.trees > counted and WINDOW not in frame.attempt:
            self.tally.live_attempt = frame.attempt
        return trees

    def close(self) -> list[Tree]:
        """Bring out or count everything that is held."""
        self.join.close()
        trees = self._hand_on()
        self.measurer.close(self.tally)
        self.memory.counters = {thread: cache.trees for thread, cache in self.join.threads.items() if cache.trees}
        self.memory.first_number = self.join.first_number
        return trees

    def summary(self, frame: Frame, arrived_ns: int, lost_frames: int) -> Summary:
        summary = self.measurer.summariser.summary(frame, arrived_ns, lost_frames)
        if self.measurer.tensors.news:
            summary.finite = self.measurer.tensors.take_finite()
        if self.measurer.beside_live and BESIDE_LIVE not in summary.capabilities:
            summary.capabilities += (BESIDE_LIVE,)
        return summary

    def _hand_on(self) -> list[Tree]:
        trees, batches = self.join.results.take()
        for batch in batches:
            self.measurer.add(batch, self.tally, timed=self.join.timed)
        for names in self.join.operators.values():
            names.trim()
        return trees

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
