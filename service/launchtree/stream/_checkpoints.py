"""Checkpoints on their topic.

A checkpoint is one input partition's state, in pieces of one source or job each, and a manifest that is written last.
It counts from the moment at which its place is committed, as the metadata of the input offset that it covers. The
brokers refuse a commit from an owner that has been replaced, and every key holds its writer's epoch, so a paused owner
can neither point at its own checkpoint nor overwrite another. Loading seeks straight to that place.
"""

import secrets
import time
from collections.abc import Iterable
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
    partitions = await outbox.partitions_of(CHECKPOINTS)
    partition = partitions[slot % len(partitions)]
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


async def read(connection: Connection, places: list[Place]) -> dict[Place, Loaded]:
    if not places:
        return {}
    consumer = AIOKafkaConsumer(
        **connection.client_options(), enable_auto_commit=False, auto_offset_reset="earliest", fetch_max_wait_ms=20
    )
    async with connected(consumer, connection):
        topic = connection.name(CHECKPOINTS.name)
        consumer.assign(list({TopicPartition(topic, place.partition) for place in places}))
        return {
            place: await _read_one(consumer, TopicPartition(topic, place.partition), place, connection)
            for place in places
        }


async def _read_one(consumer: Any, partition: Any, place: Place, connection: Connection) -> Loaded:
    records: dict[str, bytes] = {}
    prefix = f"{place.name}/".encode()
    end = min(place.last + 1, (await consumer.end_offsets([partition]))[partition])
    consumer.pause(*consumer.assignment())
    consumer.seek(partition, place.first)
    consumer.resume(partition)
    heard_at = time.monotonic()
    while await consumer.position(partition) < end:
        for record in (await consumer.getmany(partition, timeout_ms=200)).get(partition, ()):
            heard_at = time.monotonic()
            if record.offset < end and record.value is not None and (record.key or b"").startswith(prefix):
                records[record.key.decode(errors="replace")] = record.value
        if time.monotonic() - heard_at > _PATIENCE_SECONDS:
            raise Unreachable(f"Kafka at {connection.brokers} stopped answering while a checkpoint was read")
    return Loaded(from_records(place.name, records), [(place.partition, key) for key in records])
