"""Gives stage 2 each job's summaries in the order in which their frames reached Kafka, however they come here.

Behind a backlog, stage 1 reads one partition far ahead of another. Stage 2 would see one rank's past beside another's
present, miss a hang that has ended, and hold every call in between. So a summary that is ahead waits in its job's
queue, and the job's time passes as its queue is worked off. A job waits only for partitions that it may have ranks in.

The queues are in no checkpoint, since the topic still has what they hold: the offset that is committed stays at their
first record, and stage 2 knows a repeat. For the same reason a full queue can let go of its later half, and have it
read again. So the memory is bounded, and the price is time.
"""

from collections.abc import Collection, Iterator

from launchtree.core._job_queue import Due, JobQueue, arrival_of
from launchtree.core._limits import MAX_ATTEMPTS, SECOND_NS
from launchtree.core._stage2 import LOOK_NS, Stage2
from launchtree.core.compare._presence import Watermarks
from launchtree.wire._heartbeats import contents_of
from launchtree.wire._summaries import Forwarded

_LEAD_NS = 3 * SECOND_NS // 2
"""A job that is no further ahead of the watermarks has no queue. So nothing waits while all replicas keep up."""


class Backlog:
    def __init__(self, stage: Stage2) -> None:
        self.queues: dict[str, JobQueue] = {}
        """Of the jobs that are ahead of stage 2's own watermarks, which keep to the slowest."""
        self.bytes = 0
        self._unread_offset = 0
        """Records before this one have been read before."""
        self._stage = stage
        self._forwarded = Watermarks(0)
        self._partitions = 0
        self._position = 0

    def consume(self, record: Forwarded, offset: int) -> None:
        if offset < self._position:  # The topic has been created anew, and what was let go is gone.
            self._unread_offset = 0
            for queue in self.queues.values():
                queue.forget_offsets()
        self._position, is_new = offset + 1, offset >= self._unread_offset
        self._unread_offset = max(self._unread_offset, self._position)
        if record.summaries or record.parts:
            self._add(record, offset, is_new=is_new)
        if record.watermarks:
            self._advance(record, offset, is_new=is_new)

    def work_off(self) -> Iterator[None]:
        """What is due and has been left, in short steps."""
        for name, queue in self.queues.items():
            while queue.has_due():
                self._apply(name, queue, queue.take_due())
                yield

    def first_offset(self, position: int) -> int:
        """Where a new owner has to begin, if this one would go on at `position`."""
        offsets = (queue.first_offset() for queue in self.queues.values())
        return min([position, *(offset for offset in offsets if offset is not None)])

    def go_back(self, *, at_end: bool) -> int | None:
        """The offset to read from, if it is time to fetch what was let go. Jobs go back together where they can."""
        cut = [queue for queue in self.queues.values() if queue.cut]
        stuck = [queue for queue in cut if queue.is_stuck_at_cut()]
        if not stuck or (len(stuck) < len(cut) and not at_end):
            return None
        for queue in stuck:
            queue.go_back()
        self._position = min(self._position, *(queue.next_offset for queue in stuck))
        return self._position

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        return self._stage.pieces()

    def restore(self, piece: str, data: bytes) -> None:
        self._stage.restore(piece, data)
        self._forwarded.by_partition = dict(self._stage.watermarks.by_partition)
        self._partitions = len(self._forwarded.by_partition)

    def _add(self, record: Forwarded, offset: int, *, is_new: bool) -> None:
        name, queue, contents = record.job, self.queues.get(record.job), contents_of(record)
        if queue is None:
            if not is_new:
                return
            latest_ns = max(map(arrival_of, contents), default=0)
            if latest_ns <= self._stage.watermarks.settled_ns + _LEAD_NS or len(self.queues) >= MAX_ATTEMPTS:
                self._stage.apply(name, contents, record.partition)
                return
            queue = self.queues[name] = JobQueue(self._forwarded.by_partition, self._partitions)
        if offset < queue.next_offset:
            return
        queue.next_offset = offset + 1
        for place, summary in enumerate(contents):
            self._apply(name, queue, queue.add(summary, record.partition, offset, place))

    def _advance(self, record: Forwarded, offset: int, *, is_new: bool) -> None:
        for name, queue in self.queues.items():
            if offset >= queue.next_offset:
                queue.next_offset = offset + 1
                queue.advance(record.watermarks, record.partitions)
                self._apply(name, queue, queue.take_due())
                self._look(name, queue, queue.present_ns())
        if is_new:
            self._partitions = record.partitions
            self._forwarded.advance(record.watermarks, record.partitions)
            if self._forwarded.settled_ns:
                self._move_stage()

    def _move_stage(self) -> None:
        close_ns = self._before_all_queues(self._forwarded.settled_ns) + _LEAD_NS
        for name, queue in list(self.queues.items()):
            if queue.latest_ns <= close_ns and queue.cut is None:
                self._apply(name, queue, queue.take_all())
                del self.queues[name]
        until_ns = self._before_all_queues(self._forwarded.settled_ns + _LEAD_NS)
        watermarks = {partition: min(at_ns, until_ns) for partition, at_ns in self._forwarded.by_partition.items()}
        self._stage.advance(watermarks, self._partitions, apart=self.queues)

    def _before_all_queues(self, at_ns: int) -> int:
        return min([at_ns, *filter(None, (queue.waiting_ns() for queue in self.queues.values()))])

    def _apply(self, name: str, queue: JobQueue, due: Iterator[Due]) -> None:
        """Which changes the queue, as `due` is run."""
        self.bytes -= queue.bytes
        for at_ns, partition, summary in due:
            self._look(name, queue, at_ns)
            queue.taken_ns = at_ns
            with self._stage.watermarks.replaced_by(queue.watermarks):
                self._stage.apply(name, [summary], partition)
        self.bytes += queue.bytes

    def _look(self, name: str, queue: JobQueue, now_ns: int) -> None:
        """Time passes in steps after a summary. Later it leaps, since a long silence may be an outage of Kafka."""
        watermarks = self._stage.watermarks
        while now_ns >= (next_ns := queue.looked_ns + LOOK_NS):
            in_steps = queue.taken_ns and next_ns < queue.taken_ns + watermarks.silence_ns - LOOK_NS
            queue.set_clock(next_ns if in_steps else now_ns)
            with watermarks.replaced_by(queue.watermarks):
                self._stage.look_at(name, queue.looked_ns)


def make_room(backlogs: Collection[Backlog], most_bytes: int) -> None:
    """The backlogs of a process share one budget. The largest queue gives way, so that no job crowds out another."""
    while sum(backlog.bytes for backlog in backlogs) > most_bytes:
        backlog, queue = max(
            ((backlog, queue) for backlog in backlogs for queue in backlog.queues.values()),
            key=lambda pair: pair[1].bytes,
        )
        backlog.bytes -= queue.bytes
        queue.halve()
        backlog.bytes += queue.bytes
