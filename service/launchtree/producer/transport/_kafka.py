"""A sink on aiokafka that leaves no mark on the process around it.

Its event loop runs only inside `send`, on the caller's thread. After any failure the client is thrown away and the
next attempt starts afresh, so frames may repeat; the service knows a repeat by its `seq`.
"""

import asyncio
import logging
import os
import random
import selectors
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from launchtree.broker._connection import Connection
from launchtree.broker._diagnosis import diagnose
from launchtree.broker._errors import BrokerError, is_fatal
from launchtree.broker._requests import create_no_topic_by_asking, new_producer
from launchtree.producer.transport._sender import THREAD_NAME
from launchtree.producer.transport._sinks import TIMEOUT_SECONDS, DeliveryError, Record, Rejected, TooLarge
from launchtree.wire._limits import MAX_FRAME_BYTES
from launchtree.wire._waited import headers_for

_REFUSAL_SECONDS = 30.0
"""How long a refusal stands, so that a thousand ranks with a wrong password do not log in at every frame."""

_not_importing = threading.Event()
_not_importing.set()
# A child forked in the middle of our import would inherit module locks that nobody releases.
os.register_at_fork(before=lambda: _not_importing.wait(2), after_in_child=_not_importing.set)


@cache
def _aiokafka() -> Any:
    _not_importing.clear()
    try:
        import aiokafka
    finally:
        _not_importing.set()
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == "aiokafka":
            # It logs every retry; the sender says what is wrong, once.
            logging.getLogger(name).addFilter(lambda record: threading.current_thread().name != THREAD_NAME)
            # It picks brokers with the global generator, which would change a seeded job's results.
            if vars(module).get("random") is random:
                vars(module)["random"] = random.Random()
    create_no_topic_by_asking(lambda: threading.current_thread().name == THREAD_NAME)
    return aiokafka


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        # Not epoll: its registrations are shared with forked children, whose clean-up would remove ours.
        super().__init__(selectors.PollSelector())
        self.set_exception_handler(lambda loop, context: None)

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        """Resolve names in place. A thread pool takes no work during exit, and a stuck one would hold exit up."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class KafkaSink:
    window = 1000

    def __init__(self, connection: Connection) -> None:
        self.destination = f"Kafka at {connection.brokers}"
        self._connection = connection
        self._topic = connection.name("events")
        self._loop: _Loop | None = None
        self._producer: Any = None
        self._partitions: int | None = None
        self._refusal = ""
        self._refused_until = 0.0

    def send(self, records: Sequence[Record]) -> None:
        if time.monotonic() < self._refused_until:
            raise Rejected.at(self.destination, self._refusal)
        errors = _aiokafka().errors
        self._loop = self._loop or _Loop()
        sending = self._loop.create_task(self._send(records))
        self._loop.run_until_complete(asyncio.wait([sending], timeout=TIMEOUT_SECONDS))
        error = sending.exception() if sending.done() else TimeoutError(f"no answer in {TIMEOUT_SECONDS:g} s")
        if error is None:
            return
        self.close()
        if isinstance(error, errors.MessageSizeTooLargeError | errors.RecordListTooLargeError):
            size = max(len(record.frame) for record in records)
            raise TooLarge.at(self.destination, f"a frame of {size} bytes is too large for the topic {self._topic}")
        if isinstance(error, BrokerError) or is_fatal(error):
            self._refusal = str(error) if isinstance(error, BrokerError) else f"access is refused ({error})"
            self._refused_until = time.monotonic() + _REFUSAL_SECONDS
            raise Rejected.at(self.destination, self._refusal)
        raise DeliveryError.at(self.destination, str(error) or type(error).__name__)

    async def _send(self, records: Sequence[Record]) -> None:
        if self._producer is None:
            self._producer = new_producer(
                self._connection,
                enable_idempotence=True,
                partitioner=self._partition_of,
                max_batch_size=2**19,
                max_request_size=MAX_FRAME_BYTES + 2**16,
            )
            if self._topic not in await self._start():
                raise LookupError(f"the topic {self._topic} does not exist, or may not be used")
        receipts = []
        for record in records:
            headers = headers_for(time.monotonic() - record.made_at)
            receipts.append(await self._producer.send(self._topic, record.frame, record.key, headers=headers))
        await asyncio.gather(*receipts)

    def _partition_of(self, key: bytes, partitions: list[int], available: list[int]) -> int:
        """Among those that there were at first: a source that moved would leave its state behind."""
        self._partitions = self._partitions or len(partitions)
        return int(_aiokafka().partitioner.DefaultPartitioner()(key, sorted(partitions)[: self._partitions], available))

    async def _start(self) -> set[str]:
        """Connect, and return the topics that we may see."""
        try:
            await self._producer.start()
            return set((await self._producer.client.fetch_all_metadata()).topics())
        except (_aiokafka().errors.KafkaError, OSError, ValueError) as error:
            if is_fatal(error):
                raise
            cause = await diagnose(self._connection, error)
            raise (BrokerError if cause.fatal else ConnectionError)(cause.text) from None

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            with suppress(Exception):
                loop.run_until_complete(self._stop())
            loop.close()

    async def _stop(self) -> None:
        producer, self._producer = self._producer, None
        # The client's tasks go first: left alive, they make stop() retry unsent records without end.
        await _cancel_other_tasks()
        if producer is not None:
            await asyncio.wait([asyncio.create_task(producer.stop())], timeout=0.5)
        await _cancel_other_tasks()


async def _cancel_other_tasks() -> None:
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.5)
