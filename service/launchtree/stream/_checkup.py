"""Checks the way through Kafka from a client's side: brokers, credentials, topics, and a round trip to the service."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from launchtree.broker._connection import Connection
from launchtree.broker._errors import BrokerError, Unreachable
from launchtree.broker._record_limits import CODEC_SETTING, LEAST_BYTES, LIMIT_SETTING, OUR_CODEC, settings_of
from launchtree.broker._requests import new_producer
from launchtree.broker._topics import (
    EVENTS,
    FINDINGS,
    HISTORY,
    MAX_RECORD_BYTES,
    PROGRESS,
    TOPICS,
    TREES,
    Topic,
    connected,
    explained,
)
from launchtree.wire._encoding import encode_compact
from launchtree.wire._frames import Frame
from launchtree.wire._limits import VERSION

Result = tuple[Literal["ok", "warning", "failed"], str]
_SETTINGS = {
    "message.timestamp.type": "silence is then judged by the service's own clock",
    "cleanup.policy": "records may be kept for ever, or compacted away",
}
_OF_ANY_SIZE = (EVENTS, TREES, PROGRESS, FINDINGS)


def probe() -> Frame:
    """A job of one rank that ends at once."""
    return Frame(VERSION, "launchtree-doctor", 0, name := uuid.uuid4().hex, 0, attempt=name, world_size=1, ended="exit")


async def check_kafka(connection: Connection, wait_seconds: float) -> AsyncIterator[Result]:
    try:
        async with connected(AIOKafkaAdminClient(**connection.client_options()), connection) as admin:
            yield "ok", f"Kafka at {connection.brokers} answers and lets us in"
            present = set(await admin.list_topics())
            visible = [topic for topic in TOPICS if connection.name(topic.name) in present]
            for result in await _check_topics(admin, connection, visible):
                yield result
        if EVENTS in visible:
            async for result in _round_trip(connection, PROGRESS in visible, wait_seconds):
                yield result
    except (KafkaError, asyncio.TimeoutError) as error:
        yield "failed", str(await explained(error, connection))
    except Unreachable as error:
        yield (
            "failed",
            f"{error}. Check --brokers, the firewall, and that the brokers' advertised addresses work from here",
        )
    except BrokerError as error:
        yield "failed", str(error)


async def _check_topics(admin: Any, connection: Connection, visible: list[Topic]) -> list[Result]:
    missing = ", ".join(connection.name(topic.name) for topic in TOPICS if topic not in (*visible, TREES, HISTORY))
    remedy = "Start `launchtree serve` with this --prefix, or give `launchtree topics` to the cluster's administrator"
    if EVENTS not in visible:
        return [("failed", f"these topics are missing or hidden: {missing}. {remedy}")]
    results: list[Result] = [("ok", "the topics exist")]
    if missing:
        results = [
            ("warning", f"these topics are missing or hidden, which is right for a producer's rights: {missing}")
        ]
    elif HISTORY not in visible:
        name = connection.name(HISTORY.name)
        results.append(("warning", f"{name} is missing or hidden, so no history is kept. {remedy}"))
    wanted = {connection.name(topic.name): topic.settings for topic in visible}
    logs = {connection.name(topic.name) for topic in (EVENTS, PROGRESS)}
    for name, settings in (await settings_of(admin, wanted)).items():
        for key, harm in _SETTINGS.items():
            if key == "cleanup.policy" and name in logs and "compact" in settings.get(key, ""):
                harm = "all but the last record of each source or job can go unread"
                results.append(("failed", f"{name} has {key}={settings[key]}, so {harm}. Set it to delete"))
            elif key in settings and set(settings[key].split(",")) != set(wanted[name][key].split(",")):
                results.append(
                    ("warning", f"{name} has {key}={settings[key]}, so {harm}. Set it to {wanted[name][key]}")
                )
        limit = int(settings.get(LIMIT_SETTING, MAX_RECORD_BYTES))
        has, remedy = f"{name} has {LIMIT_SETTING}={limit}", f"Set it to {MAX_RECORD_BYTES}"
        if limit < LEAST_BYTES:
            results.append(("failed", f"{has}, and the service needs at least {LEAST_BYTES}. {remedy}"))
        elif limit < MAX_RECORD_BYTES and name in (connection.name(topic.name) for topic in _OF_ANY_SIZE):
            codec = settings.get(CODEC_SETTING, OUR_CODEC)
            how = "when compressed" if codec == OUR_CODEC else f"uncompressed, since it has {CODEC_SETTING}={codec},"
            results.append(("warning", f"{has}, so a record that is larger {how} is lost. {remedy}"))
    return results


async def _round_trip(connection: Connection, to_service: bool, wait_seconds: float) -> AsyncIterator[Result]:
    frame, events, progress = probe(), connection.name(EVENTS.name), connection.name(PROGRESS.name)
    options = connection.client_options()
    async with connected(new_producer(connection, request_timeout_ms=10_000), connection) as producer:
        ours = (
            [TopicPartition(progress, number) for number in await producer.partitions_for(progress)]
            if to_service
            else []
        )
        async with connected(AIOKafkaConsumer(**options, fetch_max_wait_ms=100), connection) as consumer:
            consumer.assign(ours)
            for partition, end in (await consumer.end_offsets(ours)).items():
                consumer.seek(partition, end)
            began = time.monotonic()
            await producer.send_and_wait(events, encode_compact(frame), frame.source.encode())
            yield "ok", f"{events} accepts a frame, with compression {connection.codec() or 'none'}"
            if not to_service:
                yield "warning", f"the service was not checked, which takes the right to read {progress}"
            elif await _comes(consumer, lambda value: frame.source.encode() in value, wait_seconds):
                yield "ok", f"a service consumed it and passed it on in {time.monotonic() - began:.2f} s"
            else:
                remedy = (
                    "Start `launchtree serve` with these --brokers and --prefix, or look at its /readyz and its lag"
                )
                yield "failed", f"no service consumed it within {wait_seconds:g} s. {remedy}"


async def _comes(consumer: Any, is_ours: Callable[[bytes], bool], wait_seconds: float) -> bool:
    deadline = time.monotonic() + wait_seconds
    while time.monotonic() < deadline:
        batches = await consumer.getmany(timeout_ms=100)
        if any(is_ours(record.value or b"") for batch in batches.values() for record in batch):
            return True
    return False
