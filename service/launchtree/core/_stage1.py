"""Stage 1: the sources of one partition. The same records in the same order always give the same output."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized

import msgspec

from launchtree.core._joiner import Trees
from launchtree.core._limits import MAX_SOURCES, MAX_SOURCES_OF_JOB, SOURCE_MEMORY_NS
from launchtree.core._native import NativeJoiners, joiners
from launchtree.core._seen import ABSURD_GAP
from launchtree.core._source import Memory, Source
from launchtree.core._steady import SteadySources, Taken
from launchtree.core.measure._tallies import Tallies
from launchtree.core.storage._source_format import ENDED_PIECE
from launchtree.core.storage._sources import load_ended, load_source, save_ended, save_source
from launchtree.wire._frames import TIMED_OUT, Frame
from launchtree.wire._limits import VERSION
from launchtree.wire._summaries import Heartbeats, Summary
from launchtree.wire._trees import Tree

SourceId = tuple[str, str, str]
"""Job, attempt and source."""
_CACHES = ("threads", "unclaimed", "unpaired", "waiting_trees", "captured_tasks")
_decode_trees = msgspec.json.Decoder(list[Tree]).decode


class Stage1:
    def __init__(self, tallies: Tallies, *, trees: bool = True, native: bool = True) -> None:
        """With `native` it uses the extension, if that is there."""
        self.sources: dict[SourceId, Source] = {}
        """The open ones, least recently heard first."""
        self.ended: dict[SourceId, Memory] = {}
        self._of_job: Counter[str] = Counter()
        self._tallies = tallies
        self._summaries: dict[str, list[Summary | Heartbeats]] = {}
        self._trees: list[tuple[Frame, Trees]] = []
        self._joiners = joiners(publishes=trees, native=native)
        self.decode = self._joiners.decode
        is_native = isinstance(self._joiners, NativeJoiners)
        self._steady = SteadySources() if is_native and not tallies.detail else None
        self._before_gap: set[SourceId] = set()

    def consume(
        self,
        frame: Frame,
        skipped: Mapping[str, int],
        arrived_ns: int,
        outage_ns: tuple[int, int] | None = None,
        events: Sized | None = None,
    ) -> None:
        """Take one frame, with the rest of what `decode` gave and the time at which it reached the log."""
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
            source = Source(frame, memory, tally, self._joiners)
        else:
            del self.sources[identity]
        self.sources[source.identity], memory.heard_ns, source.tally = source, arrived_ns, tally
        if self._before_gap and identity in self._before_gap:
            self._before_gap.remove(identity)
            if missing:
                memory.first_seq = frame.seq
                source.joiner.number_from(frame.seq)
        tally.frames += 1
        if missing >= ABSURD_GAP:
            tally.drop("seq_jump")
            missing = 0
        tally.lost_frames += missing
        for reason, count in skipped.items():
            tally.drop(reason, count)
        self._put_out(source, *source.consume(frame, events, arrived_ns, missing), outage_ns)
        if frame.ended is not None:
            self._note_closed(identity, arrived_ns)
            return
        if self.ended:
            self._forget_ended(arrived_ns)
        if self._steady is not None and arrived_ns > 0:
            self._steady.expect_next(source, frame)

    def consume_steady(self, frames: Iterable[tuple[bytes, int]]) -> tuple[int, dict[int, Exception]]:
        """Take encoded frames with their times, up to the first that needs `consume`. That may be the very first.

        Returns how many it has taken, and by their places any that met a fault in launchtree.
        """
        if not self._steady:
            return 0, {}
        taken, faults, unsummarised = list[Taken](), dict[int, Exception](), None
        try:
            unsummarised = self._steady.consume(frames, taken)
        except Exception as error:
            faults[len(taken)] = error
        count = len(taken) + len(faults)
        self._note_steady(self._steady, taken, faults)
        if unsummarised is not None:
            try:
                (source, _, arrived_ns, *_), (frame, _, events) = taken[-1], self.decode(unsummarised)
                self._put_out(source, source.summary_of(frame, arrived_ns, len(events or ())), [], None)
            except Exception as error:
                faults[len(taken) - 1] = error
        return count, faults

    @property
    def has_steady_sources(self) -> bool:
        return bool(self._steady)

    def note_overdue(self, identity: SourceId, outage_ns: tuple[int, int], lost_frames: int = 0) -> None:
        if source := self.sources.get(identity):
            summary = source.last_word(source.memory.heard_ns, None)
            summary.overdue, summary.lost_frames = True, lost_frames
            self._put_out(source, summary, [], outage_ns)

    def note_gap(self) -> None:
        """Records are gone that an earlier owner may have read. The ids of their trees must not be given again."""
        self._before_gap = {*self.sources, *self.ended}
        for source in self.sources.values() if self._steady else ():
            self._forget_steady(source)

    def take_summaries(self) -> dict[str, list[Summary | Heartbeats]]:
        """By job. The tallies are sure to have all that has been consumed only once some output has been taken."""
        self._settle_counts()
        for job in self._steady.jobs() if self._steady is not None else ():
            self._output_of(job)
        summaries, self._summaries = self._summaries, {}
        return summaries

    def take_trees(self) -> list[Tree]:
        self._settle_counts()
        taken, self._trees = self._trees, []
        return [t for _, own in taken for t in (_decode_trees(b"[%b]" % own) if isinstance(own, bytes) else own)]

    def take_json(self) -> dict[tuple[str, str], list[bytes]]:
        """The same trees by job and source, as runs of JSON values with commas between them."""
        by_source: dict[tuple[str, str], list[bytes]] = {}
        for header, trees in self._trees:
            run = trees if isinstance(trees, bytes) else msgspec.json.encode(trees)[1:-1]
            by_source.setdefault((header.job, header.source), []).append(run)
        self._trees = []
        return by_source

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
        self._settle_counts()

    def cache_sizes(self) -> Counter[str]:
        sizes = zip(*(source.joiner.sizes() for source in self.sources.values()), strict=True)
        return Counter({"sources": len(self.sources), **dict(zip(_CACHES, map(sum, sizes), strict=False))})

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
            source = load_source(data, self._tallies, self._joiners)
            self.sources[source.identity] = source
            self._of_job[source.header.job] += 1

    def _note_steady(self, steady: SteadySources, taken: list[Taken], faults: dict[int, Exception]) -> None:
        """What is left of `consume` for them. Flat, since it sees every frame of a large job."""
        sources, used, tally, latest_ns = self.sources, None, self._tallies.unattributed, 0
        for place, (source, columns, arrived_ns, trees, counted, tags) in enumerate(taken):
            identity, memory = source.identity, source.memory
            if columns is not used:
                used, tally = columns, self._tallies.job(identity[0])
                steady.note_used(columns, identity[0], tally)
            memory.seen.admit(memory.seen.last + 1)
            del sources[identity]
            sources[identity], memory.heard_ns, source.tally = source, arrived_ns, tally
            latest_ns = arrived_ns if arrived_ns > latest_ns else latest_ns
            tally.frames += 1
            if counted:
                tally.live_attempt = identity[1]
            if trees:
                self._trees.append((source.header, trees))
            if tags:
                try:
                    source.measurer.add(tags, tally)
                except Exception as error:
                    faults[place] = error
        self._forget_ended(latest_ns)

    def _settle_counts(self) -> None:
        self._joiners.settle_counts()
        if self._steady is not None:
            self._steady.settle_counts()

    def _forget_steady(self, source: Source) -> None:
        if self._steady is not None:
            self._steady.forget(source)

    def _output_of(self, job: str) -> list[Summary | Heartbeats]:
        """With its steady frames so far, so that what is added keeps the log's order."""
        output = self._summaries.setdefault(job, [])
        if self._steady is not None:
            output += self._steady.take(job)
        return output

    def _put_out(self, source: Source, summary: Summary, trees: list[Trees], outage_ns: tuple[int, int] | None) -> None:
        summary.outage_ns = outage_ns
        self._output_of(source.header.job).append(summary)
        for each in trees:
            if each:
                self._trees.append((source.header, each))

    def _give_up(self, identity: SourceId, now_ns: int, outage_ns: tuple[int, int] | None = None) -> None:
        source = self.sources[identity]
        source.tally = self._tallies.job(identity[0])
        trees = source.close()
        self._put_out(source, source.last_word(now_ns, TIMED_OUT), [trees], outage_ns)
        self._note_closed(identity, now_ns)

    def _note_closed(self, identity: SourceId, now_ns: int) -> None:
        source, job = self.sources.pop(identity), identity[0]
        self._forget_steady(source)
        self._of_job[job] -= 1
        if not self._of_job[job]:
            del self._of_job[job]
            self._tallies.note_ended(job)
        self.ended[identity], source.memory.heard_ns = source.memory, now_ns
        self._forget_ended(now_ns)

    def _forget_ended(self, now_ns: int) -> None:
        ended = self.ended
        while ended and (len(ended) > MAX_SOURCES or next(iter(ended.values())).heard_ns < now_ns - SOURCE_MEMORY_NS):
            del ended[next(iter(ended))]
