"""Checkpoints on their topic.

A checkpoint is one input partition's state, in pieces of one source or job each, and a manifest that is written last.
It counts from the moment at which its place is committed, as the metadata of the input offset that it covers. The
brokers refuse a commit from an owner that has been replaced, and every key holds its writer's epoch, so a paused owner
can neither point at its own checkpoint nor overwrite another. Loading seeks straight to that place.
"""

import re
import secrets
import sys
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from msgspec import Struct

from launchtree.broker._connection import Connection
from launchtree.broker._topics import CHECKPOINTS, BrokerError, Unreachable, connected
from launchtree.stream._outbox import Outbox

FORMAT = 1
_PART_BYTES = 2**19
_PATIENCE_SECONDS = 20
_KEY = re.compile(r"(?P<name>/(?P<epoch>\d+)-\w+/\d+)/(?P<part>.+)")
"""After its stem."""


class Place(Struct, frozen=True):
    """Where a checkpoint lies. Its keys start with `name`, and its manifest is at offset `last`."""

    format: int
    epoch: int
    name: str
    partition: int
    first: int
    last: int


class Manifest(Struct):
    format: int
    offset: int
    """The first input record that it does not cover."""
    pieces: list[tuple[str, int]]
    """Each piece's name and number of parts. Part j of piece i has the key NAME/i/j."""


@dataclass
class Lineage:
    """One owner's checkpoints of one input partition."""

    stem: str
    epoch: int
    token: str = field(default_factory=lambda: secrets.token_hex(4))
    """Two owners that loaded the same checkpoint have the same epoch, and still must not share a key."""
    written: int = 0
    keys: list[tuple[int, str]] = field(default_factory=list)
    """The partition and key of all that may still be on the topic, oldest first."""


@dataclass
class Loaded:
    pieces: list[tuple[str, bytes | None]]
    """None for a piece that is not all there."""
    keys: list[tuple[int, str]]


def to_records(name: str, offset: int, pieces: Iterable[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    records, manifest = [], Manifest(FORMAT, offset, [])
    for number, (piece, data) in enumerate(pieces):
        starts = range(0, len(data), _PART_BYTES)
        records += [(f"{name}/{number}/{part}", data[at : at + _PART_BYTES]) for part, at in enumerate(starts)]
        manifest.pieces.append((piece, len(starts)))
    return [*records, (f"{name}/manifest", msgspec.msgpack.encode(manifest))]


def from_records(name: str, records: dict[str, bytes]) -> list[tuple[str, bytes | None]]:
    try:
        listed = msgspec.msgpack.decode(records.get(f"{name}/manifest", b""), type=Manifest).pieces
    except (msgspec.DecodeError, UnicodeError):
        return [("the manifest", None)]
    pieces: list[tuple[str, bytes | None]] = []
    for number, (piece, count) in enumerate(listed):
        parts = [records.get(f"{name}/{number}/{part}") for part in range(min(count, len(records) + 1))]
        pieces.append((piece, None if None in parts else b"".join(filter(None, parts))))
    return pieces


def place_in(metadata: str | None) -> Place | None:
    """None for an offset that was committed without a checkpoint, as by Kafka's own tools."""
    try:
        place = msgspec.json.decode(metadata or "", type=Place)
    except msgspec.DecodeError:
        return None
    if place.format > FORMAT:
        raise BrokerError(
            f"checkpoint {place.name} has format {place.format}; this release reads up to {FORMAT}, so run a later one"
        )
    return place


async def write(outbox: Outbox, lineage: Lineage, slot: int, offset: int, pieces: list[tuple[str, bytes]]) -> Place:
    """Returns once the brokers have it all."""
    partition = await partition_for(outbox, slot)
    lineage.written += 1
    name = f"{lineage.stem}/{lineage.epoch}-{lineage.token}/{lineage.written}"
    deliveries = []
    for key, value in to_records(name, offset, pieces):
        lineage.keys.append((partition, key))
        deliveries.append(await outbox.send(CHECKPOINTS, key, value, partition))
    await outbox.flush()
    return Place(FORMAT, lineage.epoch, name, partition, deliveries[0].result().offset, deliveries[-1].result().offset)


async def delete_others(outbox: Outbox, lineage: Lineage, kept: Place) -> None:
    """Only once `kept` is committed. What ended since the last checkpoint goes with it."""
    keys, lineage.keys = lineage.keys, []
    for partition, key in keys:
        if key.startswith(f"{kept.name}/"):
            lineage.keys.append((partition, key))
        else:
            await outbox.send(CHECKPOINTS, key, None, partition)


async def read(connection: Connection, outbox: Outbox, places: list[Place]) -> dict[Place, Loaded]:
    if not places:
        return {}
    loaded = {}
    async with connected(_new_reader(connection), connection) as reader:
        for place in places:
            if await outbox.lacks(CHECKPOINTS, place.partition):  # The topic has been created anew, with fewer.
                loaded[place] = Loaded(from_records(place.name, {}), [])
                continue
            found = _records(reader, connection, place.partition, place.name, range(place.first, place.last + 1))
            records = {key: record.value async for key, record in found if record.value is not None}
            loaded[place] = Loaded(from_records(place.name, records), [(place.partition, key) for key in records])
    return loaded


async def search(connection: Connection, partitions: dict[str, int]) -> dict[str, list[tuple[int, Place]]]:
    """For each stem, the checkpoints in its partition, oldest first, each with the time of its writing."""
    if not partitions:
        return {}
    found: dict[str, list[tuple[int, Place]]] = {}
    async with connected(_new_reader(connection), connection) as reader:
        for stem, partition in partitions.items():
            first: dict[str, int] = {}
            whole: dict[str, tuple[int, Place]] = {}
            async for key, record in _records(reader, connection, partition, stem, range(sys.maxsize)):
                if (parts := _KEY.fullmatch(key, len(stem))) is None:
                    continue
                name = stem + parts["name"]
                if record.value is None:
                    first.pop(name, None)
                    whole.pop(name, None)
                    continue
                first.setdefault(name, record.offset)
                if parts["part"] == "manifest":
                    place = Place(FORMAT, int(parts["epoch"]), name, partition, first[name], record.offset)
                    whole[name] = record.timestamp, place
            found[stem] = list(whole.values())
    return found


async def partition_for(outbox: Outbox, slot: int) -> int:
    partitions = await outbox.partitions_of(CHECKPOINTS)
    return partitions[slot % len(partitions)]


def _new_reader(connection: Connection) -> Any:
    return AIOKafkaConsumer(
        **connection.client_options(), enable_auto_commit=False, auto_offset_reset="earliest", fetch_max_wait_ms=20
    )


async def _records(
    reader: Any, connection: Connection, number: int, name: str, offsets: range
) -> AsyncIterator[tuple[str, Any]]:
    """Those whose keys are below `name`, each with its key."""
    partition, prefix = TopicPartition(connection.name(CHECKPOINTS.name), number), f"{name}/".encode()
    reader.assign([partition])
    reader.seek(partition, offsets.start)
    end = min(offsets.stop, (await reader.end_offsets([partition]))[partition])
    heard_at = time.monotonic()
    while await reader.position(partition) < end:
        for record in (await reader.getmany(partition, timeout_ms=200)).get(partition, ()):
            heard_at = time.monotonic()
            if record.offset < end and (record.key or b"").startswith(prefix):
                yield record.key.decode(errors="replace"), record
        if time.monotonic() - heard_at > _PATIENCE_SECONDS:
            raise Unreachable(f"Kafka at {connection.brokers} stopped answering while a checkpoint was read")
