"""Keeps a process's history in step with the history topic.

It has clients of its own, so that a topic that is missing or refused costs the history and nothing else.
"""

import asyncio
import logging
import time
from contextlib import aclosing
from typing import Any

import msgspec
from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from launchtree.broker._connection import Connection
from launchtree.broker._requests import new_producer
from launchtree.broker._topics import HISTORY, MAX_RECORD_BYTES, BrokerError, Unreachable, connected, ensure_topics
from launchtree.core._limits import HISTORY_NS
from launchtree.stream._outbox import is_passing, partition_of
from launchtree.stream._process import Process, all_of, pause
from launchtree.stream._tail import read_topic

_log = logging.getLogger(__name__)
_RETRY_SECONDS = 15
_WRITE_SECONDS = 30
_AT_ONCE = 200
_LARGEST_BYTES = 900_000
_LOADING = "The history is still being read from Kafka, so jobs may be missing."


class HistoryLog:
    def __init__(self, connection: Connection, process: Process) -> None:
        self.note: str | None = _LOADING
        """Why the history is not whole."""
        self._connection = connection
        self._history = process.history
        self._partitions = process.settings.partitions
        self._warned = False

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            try:
                await ensure_topics(self._connection, (HISTORY,), partitions=self._partitions)
                await self._work(stop)
            except (BrokerError, KafkaError, OSError, asyncio.TimeoutError) as error:
                refused = not isinstance(error, Unreachable) and (
                    isinstance(error, BrokerError) or not is_passing(error)
                )
                self._give_notice(str(error) or "no answer in time", refused=refused)
                await pause(stop, _RETRY_SECONDS if refused else 2)

    def _give_notice(self, cause: str, *, refused: bool) -> None:
        self.note = (
            f"No history is being kept or shared: {cause}. "
            "Of other replicas' jobs, only the findings are up to date here."
        )
        if refused and not self._warned:
            self._warned = True
            _log.warning("going on without history, and looking again every %d s: %s", _RETRY_SECONDS, cause)

    async def _work(self, stop: asyncio.Event) -> None:
        producer = new_producer(
            self._connection,
            enable_idempotence=True,
            linger_ms=20,
            partitioner=partition_of,
            max_batch_size=2**18,
            max_request_size=MAX_RECORD_BYTES,
        )
        async with connected(producer, self._connection):
            await all_of((self._read(stop), self._write(producer, stop)))

    async def _read(self, stop: asyncio.Event) -> None:
        polls = read_topic(self._connection, HISTORY, time.time_ns() - HISTORY_NS, to_end=False)
        async with aclosing(polls):
            async for records, caught_up in polls:
                for record in records:
                    self._history.read(record.key, record.value, record.timestamp * 10**6)
                self.note = None if caught_up else _LOADING
                if stop.is_set():
                    return

    async def _write(self, producer: Any, stop: asyncio.Event) -> None:
        while (unsent := self._history.take_unsent(_AT_ONCE)) or not stop.is_set():
            try:
                await asyncio.wait_for(self._send(producer, unsent), _WRITE_SECONDS)
            except BaseException:
                self._history.send_again(unsent)
                raise
            if unsent and self._warned:
                self._warned = False
                _log.info("keeping history in %s", self._connection.name(HISTORY.name))
            if len(unsent) < _AT_ONCE:
                await pause(stop, 0.25)

    async def _send(self, producer: Any, records: dict[Any, bytes | None]) -> None:
        topic, deliveries = self._connection.name(HISTORY.name), []
        for key, value in records.items():
            if len(value or b"") > _LARGEST_BYTES:
                self._history.dropped["too_large"] += 1
            else:
                deliveries.append(await producer.send(topic, value, key=msgspec.json.encode(key)))
        for outcome in await asyncio.gather(*deliveries, return_exceptions=True):
            if isinstance(outcome, MessageSizeTooLargeError):
                self._history.dropped["too_large"] += 1
            elif isinstance(outcome, BaseException):
                raise outcome
