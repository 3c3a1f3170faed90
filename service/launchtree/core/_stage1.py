"""Stage 1: the sources of one partition. The same records in the same order always give the same output."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from launchtree.core._limits import MAX_SOURCES, MAX_SOURCES_OF_JOB, SOURCE_MEMORY_NS
from launchtree.core._seen import ABSURD_GAP
from launchtree.core._source import Memory, Source
from launchtree.core.measure._tallies import Tallies
from launchtree.core.storage._source_format import ENDED_PIECE
from launchtree.core.storage._sources import load_ended, load_source, save_ended, save_source
from launchtree.wire._frames import TIMED_OUT, Frame
from launchtree.wire._limits import VERSION
from launchtree.wire._summaries import Summary
from launchtree.wire._trees import Tree

SourceId = tuple[str, str, str]
"""Job, attempt and source."""
_FEW_SOURCES = 16
"""So few take little memory, whatever they hold."""


class Stage1:
    def __init__(self, tallies: Tallies, *, trees: bool = True) -> None:
        self.sources: dict[SourceId, Source] = {}
        """The open ones, least recently heard first."""
        self.ended: dict[SourceId, Memory] = {}
        self._of_job: Counter[str] = Counter()
        self._tallies = tallies
        self._summaries: dict[str, list[Summary]] = {}
        self._trees: list[tuple[str, list[Tree]]] = []
        self._publishes = trees
        self._before_gap: set[SourceId] = set()

    def consume(
        self, frame: Frame, skipped: Mapping[str, int], arrived_ns: int, outage_ns: tuple[int, int] | None = None
    ) -> None:
        """Take one frame, with what its decoder skipped and the time at which it reached the log."""
        identity = (frame.job, frame.attempt, frame.source)
        if frame.ended == TIMED_OUT:
            if identity in self.sources and self.sources[identity].memory.seen.last == frame.seq:
                self._give_up(identity, arrived_ns, outage_ns)
            return
        tally = self._tallies.job(frame.job)
        source = self.sources.get(identity)
        memory = source.memory if source else self.ended.get(identity) or Memory(first_seq=frame.seq)
        if source is None and (len(self.sources) >= MAX_SOURCES or self._of_job[frame.job] >= MAX_SOURCES_OF_JOB):
            tally.drop("source_limit")
            return
        missing = memory.seen.admit(frame.seq)
        if missing is None:
            tally.drop("duplicate_frame")
            return
        if source is None:
            self.ended.pop(identity, None)
            self._of_job[frame.job] += 1
            source = Source(frame, memory, tally, publishes=self._publishes)
        else:
            del self.sources[identity]
        self.sources[identity], memory.heard_ns = source, arrived_ns
        if source.tally is not tally:
            source.count_into(tally)
        if self._before_gap and identity in self._before_gap:
            self._before_gap.remove(identity)
            if missing:
                memory.first_seq = source.join.results.first_seq = frame.seq
        tally.frames += 1
        if missing >= ABSURD_GAP:
            tally.drop("seq_jump")
            missing = 0
        tally.lost_frames += missing
        for reason, count in skipped.items():
            tally.drop(reason, count)
        trees = source.consume(frame, missing)
        if len(self.sources) > _FEW_SOURCES:
            source.join.shelve()
        if frame.ended is not None:
            trees += self._close(identity, arrived_ns)
        elif self.ended:
            self._forget_ended(arrived_ns)
        self._put_out(frame, source.summary(frame, arrived_ns, missing), trees, outage_ns)

    def note_overdue(self, identity: SourceId, outage_ns: tuple[int, int]) -> None:
        if source := self.sources.get(identity):
            last = replace(source.header, seq=source.memory.seen.last)
            summary = source.summary(last, source.memory.heard_ns, 0)
            self._put_out(last, replace(summary, overdue=True), [], outage_ns)

    def note_gap(self) -> None:
        """Records are gone that an earlier owner may have read. The ids of their trees must not be given again."""
        self._before_gap = {*self.sources, *self.ended}

    def take_summaries(self) -> dict[str, list[Summary]]:
        """By job."""
        summaries, self._summaries = self._summaries, {}
        return summaries

    def take_trees(self) -> list[Tree]:
        return [tree for _, trees in self.take_batches() for tree in trees]

    def take_batches(self) -> list[tuple[str, list[Tree]]]:
        """The same trees, as each frame's with the name of its source."""
        batches, self._trees = self._trees, []
        return batches

    def closing_frames(self, heard_before_ns: int) -> list[Frame]:
        """The records that would close the sources that have gone quiet. Only consuming one changes anything."""
        frames = []
        for (job, attempt, name), source in self.sources.items():
            if source.memory.heard_ns >= heard_before_ns:
                break
            frames.append(
                Frame(VERSION, job, source.header.rank, name, source.memory.seen.last, attempt=attempt, ended=TIMED_OUT)
            )
        return frames

    def close_all(self, now_ns: int) -> None:
        for identity in list(self.sources):
            self._give_up(identity, now_ns)

    def cache_sizes(self) -> Counter[str]:
        if not self.sources:
            return Counter(sources=0)
        threads = unclaimed = unpaired = waiting = captured = 0
        for join in (source.join for source in self.sources.values()):
            threads += len(join.threads)
            for cache in join.threads.values():
                unclaimed += cache.size()
            unpaired += join.pairing.size()
            waiting += join.waiting_trees
            captured += len(join.graphs.tasks)
        return Counter(
            sources=len(self.sources),
            threads=threads,
            unclaimed=unclaimed,
            unpaired=unpaired,
            waiting_trees=waiting,
            captured_tasks=captured,
        )

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        """The state, in pieces that can be lost one at a time. All output must have been taken."""
        for (job, _, name), source in self.sources.items():
            try:
                yield f"source {name[:200]} of job {job[:200]}", save_source(source)
            except OverflowError:  # sums of nonsense times
                source.tally.drop("unsaved_state")
        if self.ended:
            yield ENDED_PIECE, save_ended(self.ended)

    def restore(self, piece: str, data: bytes) -> None:
        if piece == ENDED_PIECE:
            self.ended = load_ended(data)
        else:
            source = load_source(data, self._tallies, publishes=self._publishes)
            self.sources[source.header.job, source.header.attempt, source.header.source] = source
            self._of_job[source.header.job] += 1

    def _put_out(self, frame: Frame, summary: Summary, trees: list[Tree], outage_ns: tuple[int, int] | None) -> None:
        summary.outage_ns = outage_ns
        self._summaries.setdefault(frame.job, []).append(summary)
        if trees:
            self._trees.append((frame.source, trees))

    def _give_up(self, identity: SourceId, now_ns: int, outage_ns: tuple[int, int] | None = None) -> None:
        source = self.sources[identity]
        trees = self._close(identity, now_ns)
        last = replace(source.header, seq=source.memory.seen.last, ended=TIMED_OUT)
        self._put_out(last, source.summary(last, now_ns, 0), trees, outage_ns)

    def _close(self, identity: SourceId, now_ns: int) -> list[Tree]:
        source, job = self.sources.pop(identity), identity[0]
        self._of_job[job] -= 1
        source.count_into(self._tallies.job(job))
        if not self._of_job[job]:
            del self._of_job[job]
            self._tallies.note_ended(job)
        trees = source.close()
        self.ended[identity], source.memory.heard_ns = source.memory, now_ns
        self._forget_ended(now_ns)
        return trees

    def _forget_ended(self, now_ns: int) -> None:
        ended = self.ended
        while ended and (len(ended) > MAX_SOURCES or next(iter(ended.values())).heard_ns < now_ns - SOURCE_MEMORY_NS):
            del ended[next(iter(ended))]
