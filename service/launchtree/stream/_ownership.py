"""Taking a partition over from its checkpoint, and checkpointing it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import CommitFailedError, IllegalStateError
from aiokafka.structs import OffsetAndMetadata

from launchtree.broker._connection import Connection
from launchtree.broker._topics import Unreachable, connected
from launchtree.stream import _checkpoints as checkpoints
from launchtree.stream._checkpoints import Lineage, Loaded, Place
from launchtree.stream._outbox import Outbox
from launchtree.stream._process import SLICE_SECONDS, Process
from launchtree.wire._decoding import FrameError

_log = logging.getLogger(__name__)
_SAVING_SHARE = 0.02
"""A partition whose state is large is checkpointed less often, so that saving takes no more of the time than this."""
_CLOCK_ERROR_MS = 1000
_REFRESH_SECONDS = 3600
"""An idle partition's checkpoint is written again, long before the topic's retention would remove it."""


class State(Protocol):
    def pieces(self) -> Iterator[tuple[str, bytes]]: ...

    def restore(self, piece: str, data: bytes) -> None: ...


class Worker(Protocol):
    @property
    def state(self) -> State: ...

    def consume_run(self, records: Sequence[Any], start: int) -> int:
        """Take as many at once as it can in a moment, and say how many. If none, the first needs `consume`."""

    def consume(self, record: Any) -> None: ...

    def reject(self, record: Any, error: FrameError) -> None: ...

    def is_savable(self) -> bool:
        """False while it knows something that a new owner can only learn from the last checkpoint and the records."""

    def note_gap(self) -> None:
        """The next record is not the one after the last."""

    def first_offset(self, position: int) -> int:
        """Where to go on from with its state as it is now, which may lack some of the records before `position`."""

    def go_back(self, *, at_end: bool) -> int | None:
        """An earlier offset, if it needs records again."""

    async def publish(self, caught_up_ns: int | None) -> None:
        """Send what has come out. `caught_up_ns` is a time up to which the partition holds nothing unread."""


W = TypeVar("W", bound=Worker)


@dataclass
class Owned(Generic[W]):
    partition: Any
    worker: W
    lineage: Lineage
    offset: int | None
    """Of the next record to consume."""
    committed: tuple[int, Place | None] | None
    saved_at: float
    saved_offset: int | None
    """What `offset` was at the last checkpoint."""
    save_seconds: float = 0
    end: int | None = None
    fetched_ms: tuple[int, int] = (0, 0)
    """When the last two answers to a fetch came."""
    worked_ms: int = 0
    """When a record was last consumed. No answer is waited for while the last one is still being worked off."""
    reached_ms: int = 0
    """The time in the log up to which it has been consumed."""

    def note_work(self, record: Any, brokers_ahead_ns: int) -> None:
        """On a topic that keeps producers' timestamps, one from a fast clock would hide all lag."""
        self.worked_ms = time.time_ns() // 10**6
        if record.timestamp <= self.worked_ms + brokers_ahead_ns // 10**6 + _CLOCK_ERROR_MS:
            self.reached_ms = max(self.reached_ms, record.timestamp)

    def note_answer(self, fetched_ms: int, brokers_ahead_ns: int) -> int | None:
        """If all has been consumed, returns a time up to which the partition holds nothing more."""
        if fetched_ms != self.fetched_ms[-1]:
            self.fetched_ms = (self.fetched_ms[-1], fetched_ms)
        # An answer is stamped when we read it, which a pause can make late. It was asked for after the last.
        if not self.fetched_ms[0] or (self.offset or 0) < (self.end or 0):
            return None
        self.reached_ms = max(self.reached_ms, self.fetched_ms[0] + brokers_ahead_ns // 10**6)
        return self.fetched_ms[0] * 10**6


class Ownership(Generic[W]):
    def __init__(
        self,
        connection: Connection,
        consumer: Any,
        topic: str,
        group: str,
        process: Process,
        outbox: Outbox,
        new_worker: Callable[[int], W],
    ) -> None:
        self._connection = connection
        self._consumer = consumer
        self._topic = topic
        self._group = group
        self._process = process
        self._outbox = outbox
        self._new_worker = new_worker

    async def adopt(self, numbers: list[int], parked: dict[int, Owned[W]]) -> dict[int, Owned[W]]:
        """A parked partition is kept as it is if nobody has committed it since we did."""
        committed = await self._committed(numbers)
        kept = {n: parked[n] for n in numbers if n in parked and parked[n].committed == committed.get(n)}
        places = {n: place for n, (_, place) in committed.items() if place and n not in kept}
        places |= await self._of_deleted_topic([n for n in numbers if n not in committed | kept])
        loaded = await checkpoints.read(self._connection, self._outbox, list(places.values()))
        adopted = {}
        for number in numbers:
            owned = kept.get(number)
            if owned is None:
                offset, place = committed[number][0] if number in committed else None, places.get(number)
                lineage = Lineage(f"{self._group}/{number}", place.epoch + 1 if place else 1)
                partition = TopicPartition(self._topic, number)
                worker = self._new_worker(number)
                owned = Owned(partition, worker, lineage, offset, committed.get(number), time.monotonic(), offset)
                if place:
                    await self._restore(owned, loaded.pop(place))
                if offset is None:
                    worker.note_gap()
            if owned.offset is None:
                await self._consumer.seek_to_beginning(owned.partition)
            else:
                self._consumer.seek(owned.partition, owned.offset)
            adopted[number] = owned
        return adopted

    async def checkpoint_due(self, owned: Iterable[Owned[W]]) -> None:
        """Checkpoint the partitions whose time has come, but only as many as take a moment."""
        candidates, now = list(owned), time.monotonic()
        due, seconds = [], 0.0
        for each in sorted(candidates, key=lambda each: each.saved_at):
            interval = max(
                self._process.settings.checkpoint_seconds, each.save_seconds * len(candidates) / _SAVING_SHARE
            )
            if seconds < SLICE_SECONDS and now - each.saved_at >= min(interval, _REFRESH_SECONDS) and _is_stale(each):
                due.append(each)
                seconds += each.save_seconds or SLICE_SECONDS
        await self.checkpoint(due)

    async def checkpoint(self, owned: Iterable[Owned[W]]) -> None:
        """Outputs, then state, then offsets. A crash anywhere in between repeats output, and loses none."""
        stale = [each for each in owned if _is_stale(each)]
        if not stale:
            return
        await self._outbox.flush()
        saved = await asyncio.gather(*map(self._save, stale))
        offsets = {
            each.partition: OffsetAndMetadata(offset, msgspec.json.encode(place).decode())
            for each, (offset, place) in zip(stale, saved, strict=True)
        }
        try:
            await self._consumer.commit(offsets)
        except (CommitFailedError, IllegalStateError):
            _log.warning("a checkpoint of %s was not committed: its group has moved on", self._topic)
            return
        for each, (offset, place) in zip(stale, saved, strict=True):
            each.committed, each.saved_offset = (offset, place), each.offset
            await checkpoints.delete_others(self._outbox, each.lineage, place)
        self._process.checkpoints[self._topic] += len(stale)
        await self._outbox.flush()

    async def _save(self, owned: Owned[W]) -> tuple[int, Place]:
        assert owned.offset is not None
        # In processor time: a pause in the middle must not pass for a large state, and put off the next checkpoint.
        pieces, owned.save_seconds, since = [], 0.0, time.thread_time()
        for piece in owned.worker.state.pieces():
            pieces.append(piece)
            if time.thread_time() - since >= SLICE_SECONDS:
                owned.save_seconds += time.thread_time() - since
                await asyncio.sleep(0)
                since = time.thread_time()
        owned.saved_at = time.monotonic()
        owned.save_seconds += time.thread_time() - since
        offset = owned.worker.first_offset(owned.offset)
        return offset, await checkpoints.write(self._outbox, owned.lineage, owned.partition.partition, offset, pieces)

    async def _restore(self, owned: Owned[W], loaded: Loaded) -> None:
        owned.lineage.keys = loaded.keys
        for piece, data in loaded.pieces:
            try:
                if data is None:
                    raise LookupError("it is missing or damaged")
                owned.worker.state.restore(piece, data)
            except Exception as error:  # dying here would stop the whole partition, at each restart
                self._process.tallies.unattributed.drop("unreadable_checkpoint")
                where = f"{self._topic}[{owned.partition.partition}]"
                _log.error("cannot read %.300s in the checkpoint of %s, so that state is lost: %s", piece, where, error)
            await asyncio.sleep(0)

    async def _of_deleted_topic(self, numbers: list[int]) -> dict[int, Place]:
        """A topic takes its committed offsets with it. Its checkpoints are older than all that its successor holds.

        Where records are older, somebody has deleted the group to have them read afresh.
        """
        stems = {f"{self._group}/{number}": number for number in numbers}
        where = {stem: await checkpoints.partition_for(self._outbox, number) for stem, number in stems.items()}
        places = {}
        for stem, candidates in (await checkpoints.search(self._connection, where)).items():
            partition = TopicPartition(self._topic, number := stems[stem])
            first = (await self._consumer.offsets_for_times({partition: 0}))[partition] if candidates else None
            if older := [place for at_ms, place in candidates if first is None or at_ms < first.timestamp]:
                places[number] = older[-1]
                _log.warning("%s[%d] has been created anew: going on from its last checkpoint", self._topic, number)
        return places

    async def _committed(self, numbers: list[int]) -> dict[int, tuple[int, Place | None]]:
        if not numbers:
            return {}
        # The consumer's own `committed` leaves out the metadata.
        async with connected(AIOKafkaAdminClient(**self._connection.client_options()), self._connection) as admin:
            partitions = [TopicPartition(self._topic, number) for number in numbers]
            found = await admin.list_consumer_group_offsets(self._connection.name(self._group), partitions=partitions)
        if len(found) < len(numbers):
            # aiokafka turns an error for the whole group, as from a broker that is starting, into an empty answer.
            raise Unreachable(f"Kafka at {self._connection.brokers} cannot tell the offsets of {self._topic} yet")
        return {
            tp.partition: (at.offset, checkpoints.place_in(at.metadata)) for tp, at in found.items() if at.offset >= 0
        }


def _is_stale(owned: Owned[Any]) -> bool:
    if not owned.worker.is_savable():
        return False
    if owned.offset is None or owned.committed is None:
        return owned.offset is not None  # Even an empty partition, or each new owner would search for its checkpoints.
    return owned.offset != owned.saved_offset or time.monotonic() - owned.saved_at >= _REFRESH_SECONDS
