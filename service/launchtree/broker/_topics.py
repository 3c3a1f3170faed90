"""Our topics: their settings, their creation, and the rights that clients need on them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from launchtree.broker._connection import Connection
from launchtree.broker._diagnosis import diagnose
from launchtree.broker._errors import BrokerError as BrokerError
from launchtree.broker._errors import TooFewBrokers
from launchtree.broker._errors import Unreachable as Unreachable
from launchtree.broker._errors import is_fatal as is_fatal

_log = logging.getLogger(__name__)
DEFAULT_PARTITIONS = 12
MAX_RECORD_BYTES = 17 * 2**20
"""The largest frame, and room for Kafka's own headers."""
_DAY_MS = 86_400_000
_EAGER_COMPACTION = {"segment.bytes": str(2**27), "segment.ms": "600000", "delete.retention.ms": "600000"}
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Topic:
    name: str
    retention_ms: int
    service_rights: tuple[str, ...]
    compacted: bool = False

    @property
    def settings(self) -> dict[str, str]:
        return {
            # Retention also removes what an owner wrote and never committed.
            **(
                {"cleanup.policy": "compact,delete", **_EAGER_COMPACTION}
                if self.compacted
                else {"cleanup.policy": "delete"}
            ),
            "retention.ms": str(self.retention_ms),
            "max.message.bytes": str(MAX_RECORD_BYTES),
            # A source times out by the brokers' clock, whatever its own host thinks the time is.
            "message.timestamp.type": "LogAppendTime",
        }


# The service writes to the events topic to close dead sources.
EVENTS = Topic("events", _DAY_MS // 4, ("Read", "Write"))
TREES = Topic("trees", _DAY_MS, ("Write",))
PROGRESS = Topic("progress", _DAY_MS // 4, ("Read", "Write"))
FINDINGS = Topic("findings", 30 * _DAY_MS, ("Read", "Write"))
CHECKPOINTS = Topic("checkpoints", 7 * _DAY_MS, ("Read", "Write"), compacted=True)
REJECTED = Topic("rejected", 3 * _DAY_MS, ("Write",))
HISTORY = Topic("history", 30 * _DAY_MS, ("Read", "Write"), compacted=True)
"""The service runs without this one, if it has to."""
TOPICS = (EVENTS, TREES, PROGRESS, FINDINGS, CHECKPOINTS, REJECTED, HISTORY)
STAGE1_GROUP = "stage1"
STAGE2_GROUP = "stage2"
GROUPS = (STAGE1_GROUP, STAGE2_GROUP)


async def explained(error: BaseException, connection: Connection) -> BrokerError:
    """What to raise for a client's error: `Unreachable` if another try may help."""
    if is_fatal(error):
        return BrokerError(
            f"Kafka at {connection.brokers} refuses access ({error}); `launchtree topics` prints the rights needed"
        )
    cause = await diagnose(connection, error)
    if cause.fatal:
        return BrokerError(f"cannot use Kafka at {connection.brokers}: {cause.text}")
    return Unreachable(f"cannot reach Kafka at {connection.brokers}: {cause.text}")


@asynccontextmanager
async def connected(client: Any, connection: Connection) -> AsyncIterator[Any]:
    """Start an aiokafka client and stop it again, each within a time limit: both can hang while brokers are down."""
    from aiokafka.errors import KafkaError

    try:
        try:
            await asyncio.wait_for(client.start(), _CONNECT_SECONDS)
        except (KafkaError, OSError, ValueError, asyncio.TimeoutError) as error:
            raise await explained(error, connection) from None
        yield client
    finally:
        stopping = asyncio.ensure_future(client.stop() if hasattr(client, "stop") else client.close())
        stopping.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([stopping], timeout=3)
        stopping.cancel()


async def ensure_topics(
    connection: Connection, topics: Iterable[Topic] = TOPICS, *, partitions: int = DEFAULT_PARTITIONS
) -> None:
    """Create the topics that are missing, with the cluster's default replication."""
    from aiokafka.admin import AIOKafkaAdminClient
    from aiokafka.errors import (
        InvalidConfigurationError,
        InvalidReplicationFactorError,
        KafkaError,
        PolicyViolationError,
    )

    wanted = {connection.name(topic.name): topic for topic in topics}
    async with connected(AIOKafkaAdminClient(**connection.client_options()), connection) as admin:
        try:
            missing = wanted.keys() - set(await admin.list_topics())
            if not missing:
                return
            for name, (code, cause) in (
                await _create(admin, {n: wanted[n].settings for n in missing}, partitions)
            ).items():
                if code in (InvalidConfigurationError.errno, PolicyViolationError.errno):
                    refusal = await _create_with_less(admin, name, wanted[name].settings, partitions)
                    if refusal is None:
                        continue
                    code, cause = refusal
                if code == InvalidReplicationFactorError.errno:
                    raise TooFewBrokers(f"topic {name} cannot be created until more brokers are up ({cause})")
                raise BrokerError(
                    f"topic {name} is missing or hidden and cannot be created ({cause}); "
                    "`launchtree topics` prints what to ask the cluster's administrator for"
                )
            for _ in range(100):
                if missing <= set(await admin.list_topics()):
                    return
                await asyncio.sleep(0.1)
        except (KafkaError, asyncio.TimeoutError) as error:
            raise await explained(error, connection) from None


async def _create(
    admin: Any, settings: dict[str, dict[str, str]], partitions: int, *, only_ask: bool = False
) -> dict[str, tuple[int, str]]:
    """Takes each topic's settings, and returns the code and the cause of each refusal."""
    from aiokafka.admin import NewTopic
    from aiokafka.errors import TopicAlreadyExistsError, for_code

    requests = [NewTopic(name, partitions, 1, topic_configs=each) for name, each in sorted(settings.items())]
    for request in requests:
        request.replication_factor = -1  # the cluster's default, which NewTopic's constructor refuses
    return {
        name: (code, detail[0] if detail and detail[0] else for_code(code).__name__)
        for name, code, *detail in (await admin.create_topics(requests, validate_only=only_ask)).topic_errors
        if code not in (0, TopicAlreadyExistsError.errno)
    }


async def _create_with_less(admin: Any, name: str, settings: dict[str, str], partitions: int) -> tuple[int, str] | None:
    """A hosted Kafka allows only some settings. Returns the refusal, if it will not have the topic at all."""
    kept: dict[str, str] = {}
    for key, value in settings.items():
        if not await _create(admin, {name: kept | {key: value}}, partitions, only_ask=True):
            kept[key] = value
    refusal = (await _create(admin, {name: kept}, partitions)).get(name)
    if refusal is None and kept != settings:
        refused = ", ".join(f"{key}={value}" for key, value in settings.items() if key not in kept)
        _log.warning("created %s without %s, which Kafka refuses; `launchtree doctor` checks the result", name, refused)
    return refusal
