"""Bounds on what aiokafka's fetcher unpacks, and a turn for each partition. This relies on its internals.

aiokafka limits a fetch by its compressed size and a poll by its number of records, and neither bounds memory.
"""

import asyncio
import struct
import sys
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import cramjam
from aiokafka import codec
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.record import default_records

from launchtree.stream._settings import MAX_BATCH_BYTES, POLL_BYTES
from launchtree.stream._zstd import unpack_plain
from launchtree.wire._decoding import FrameError
from launchtree.wire._unpacking import Unpacker

_HELD_BYTES = 2**24
_XERIAL = b"\x82SNAPPY\0"
_XERIAL_HEADER_BYTES = 16
_unpacker = Unpacker(MAX_BATCH_BYTES)


class Unread(bytes):
    """The value of the one record that stands for a batch that could not be unpacked."""

    error: FrameError


class Fetched(dict[Any, Any]):
    """Takes the place of the fetcher's table of answers, by partition."""

    def __init__(self, fetcher: Any) -> None:
        super().__init__()
        self.room = POLL_BYTES
        self._turns: dict[tuple[str, int], None] = {}
        """The partitions that have been answered, the longest ago first."""
        self._may_fetch = asyncio.Event()
        self._may_fetch.set()
        self._fetch, fetcher._proc_fetch_request = fetcher._proc_fetch_request, self._fetch_in_turn
        fetcher._records = self
        _bound_codecs()

    def __setitem__(self, partition: Any, answer: Any) -> None:
        if isinstance(answer, FetchResult):
            answer._partition_records._records = _Batches(answer._partition_records._records)
            self._turns.pop(partition, None)
            self._turns[partition] = None
            answer.getall = partial(self._take, partition)
        super().__setitem__(partition, answer)
        self.weigh()

    def weigh(self) -> None:
        """aiokafka would go on until it held an answer for every partition, however long nobody takes them."""
        held = (answer._partition_records for answer in self.values() if isinstance(answer, FetchResult))
        if sum(each._records.size for each in held if each is not None) > _HELD_BYTES:
            self._may_fetch.clear()
        else:
            self._may_fetch.set()

    def _take(self, partition: Any, most: int) -> list[Any]:
        answer, records = self[partition], list[Any]()
        if self.room <= 0 or not (answer.check_assignment(partition) and answer.has_more()):
            return records
        for record in answer._partition_records:
            records.append(record)
            self.room -= record.serialized_key_size + record.serialized_value_size + 2
            for name, value in record.headers:
                self.room -= len(name) + len(value or b"")
            if self.room <= 0 or len(records) >= most:
                answer._update_position()
                return records
        answer._update_position()
        answer._partition_records = None
        return records

    async def _fetch_in_turn(self, assignment: Any, node: int, request: Any) -> Any:
        """A batch larger than a partition's share is sent only for the first partition that has anything."""
        try:
            await self._may_fetch.wait()
        except asyncio.CancelledError:  # aiokafka expects its fetches to swallow this
            return False
        places = {partition: place for place, partition in enumerate(self._turns)}
        for topic, wanted in request.topics:
            wanted.sort(key=lambda each, topic=topic: places.get((topic, each[0]), -1))
        return await self._fetch(assignment, node, request)


class _Batches:
    def __init__(self, records: Any) -> None:
        self.has_next, self._next_batch = records.has_next, records.next_batch
        self.size: int = records.size_in_bytes()

    def next_batch(self) -> "_Batch":
        return _Batch(self._next_batch())


class _Batch:
    def __init__(self, batch: Any) -> None:
        self._batch = batch
        # aiokafka asks each batch for these, and `__getattr__` is slow.
        self.validate_crc, self.is_control_batch = batch.validate_crc, batch.is_control_batch
        self.next_offset = batch.next_offset

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        batch = self._batch
        try:
            records: Iterator[Any] = iter(batch)  # which unpacks it
            return records
        except FrameError as error:
            value = Unread()
            value.error = FrameError(error.reason, f"the batch from offset {batch.base_offset}: {error}")
        stamp = {"timestamp": batch.max_timestamp, "timestamp_type": batch.timestamp_type}
        return iter(
            [SimpleNamespace(offset=batch.next_offset - 1, key=None, value=value, checksum=None, headers=(), **stamp)]
        )


def _bound_codecs() -> None:
    """For the whole process, whose consumers all run on one thread."""
    module: Any = sys.modules[default_records.DefaultRecordBatch.__module__]  # the compiled one, if there is one
    for name in ("gzip", "lz4"):
        setattr(module, f"{name}_decode", partial(_unpacker.unpack, getattr(cramjam, name).decompress_into))
    module.snappy_decode, module.zstd_decode = _snappy_decode, _zstd_decode


def _zstd_decode(packed: Any) -> bytes:
    return unpack_plain(packed, MAX_BATCH_BYTES) or _unpacker.unpack(cramjam.zstd.decompress_into, packed)


def _snappy_decode(packed: Any) -> Any:
    """Snappy's blocks state their sizes. Java's clients send many, each after its length."""
    view, size = memoryview(packed), 0
    if view[: len(_XERIAL)] != _XERIAL:
        size = cramjam.snappy.decompress_raw_len(view)
    else:
        at = _XERIAL_HEADER_BYTES
        while at < len(view):
            begin, at = at + 4, at + 4 + struct.unpack_from("!I", view, at)[0]
            size += cramjam.snappy.decompress_raw_len(view[begin:at])
    if size > MAX_BATCH_BYTES:
        raise _unpacker.too_large()
    return codec.snappy_decode(packed)
