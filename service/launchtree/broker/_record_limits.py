"""How large a record each topic takes. An administrator's topics may take far less than those that we create."""

import asyncio
from collections.abc import Iterable
from typing import Any

from aiokafka import codec
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError

from launchtree.broker._connection import Connection
from launchtree.broker._errors import BrokerError, Unreachable
from launchtree.broker._topics import MAX_RECORD_BYTES, TOPICS, Topic, connected

LIMIT_SETTING = "max.message.bytes"
CODEC_SETTING, OUR_CODEC = "compression.type", "producer"
LEAST_BYTES = 1_000_000
"""Just under Kafka's default. All that can be split is split to fit into this."""
_FRAMING_BYTES = 2**15
"""For the key, the headers and the batch, and since a value packs a little differently beside them."""
_LARGEST_VALUE = 2**24


async def settings_of(admin: Any, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    """Where we may not read a topic's settings, it has none."""
    answers = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in topics])
    return {
        name: {key: value for key, value, *_ in entries if value is not None}
        for answer in answers
        for *_, name, entries in answer.resources
    }


class RecordLimits:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stated: dict[str, int] = {}
        self._refused: dict[str, int | None] = {}
        """The topics that have refused a record, and the limit that they stated then."""
        self._repacked: set[str] = set()
        """Those whose brokers say that they compress records anew, or have refused one that our codec made fit."""

    async def ask(self) -> None:
        connection = self._connection
        async with connected(AIOKafkaAdminClient(**connection.client_options()), connection) as admin:
            try:
                found = await settings_of(admin, [connection.name(topic.name) for topic in TOPICS])
            except (KafkaError, asyncio.TimeoutError):  # A hosted Kafka may not answer this. Then a refusal teaches us.
                return
        self._stated = {name: int(each[LIMIT_SETTING]) for name, each in found.items() if LIMIT_SETTING in each}
        self._repacked |= {name for name, each in found.items() if each.get(CODEC_SETTING, OUR_CODEC) != OUR_CODEC}

    def fits(self, topic: Topic, value: bytes) -> bool:
        """The brokers go by the compressed size. Where that is not our codec's, we go by the plain one."""
        room = self._limit_of(named := self._connection.name(topic.name)) - _FRAMING_BYTES
        if len(value) <= room or len(value) > _LARGEST_VALUE:
            return len(value) <= _LARGEST_VALUE
        name = None if named in self._repacked else self._connection.codec()
        return name is not None and len(getattr(codec, f"{name}_encode")(value)) <= room

    def refused(self, topic: str, cause: str = "") -> BrokerError:
        """Take note, and return what to raise: `Unreachable` if the next try will send less."""
        if self._limit_of(topic) > LEAST_BYTES:
            self._refused[topic] = self._stated.get(topic)
        elif topic not in self._repacked and self._limit_of(topic) == LEAST_BYTES:
            self._repacked.add(topic)
        else:
            return BrokerError(
                f"{topic} refuses a record as too large; its {LIMIT_SETTING} must be {LEAST_BYTES} or more"
            )
        how = f" ({cause})" if cause else ""
        return Unreachable(f"{topic} refused a record as too large{how}, so those that do not fit will be skipped")

    def _limit_of(self, topic: str) -> int:
        stated = self._stated.get(topic)
        if topic in self._refused and self._refused[topic] == stated:  # It is hidden, or not the real one.
            return min(stated or LEAST_BYTES, LEAST_BYTES)
        return min(stated or MAX_RECORD_BYTES, MAX_RECORD_BYTES)
