"""The engine on Kafka: one replica, which runs both stages."""

import asyncio
import logging
import time
from math import inf
from typing import Any

import msgspec
from aiokafka.errors import KafkaError

from launchtree.broker import _topics as topics
from launchtree.broker._connection import Connection
from launchtree.broker._record_limits import RecordLimits
from launchtree.broker._requests import create_no_topic_by_asking, pack_zstd_with
from launchtree.broker._topics import BrokerError, Unreachable, connected
from launchtree.core._stage2 import Stage2
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._jobs import AttemptRow, attempt_rows
from launchtree.metrics import _catalogue as catalogue
from launchtree.metrics._snapshot import Snapshot
from launchtree.stream import _zstd
from launchtree.stream._findings_log import follow_findings
from launchtree.stream._follower import Follower
from launchtree.stream._history_log import HistoryLog
from launchtree.stream._member import end_stray_tasks
from launchtree.stream._outbox import Outbox, is_passing
from launchtree.stream._process import Process, all_of, pause
from launchtree.stream._settings import Settings
from launchtree.stream._stage1_worker import Stage1Worker
from launchtree.stream._stage2_worker import THRESHOLDS, Stage2Worker
from launchtree.stream._topic_watch import TopicWatch
from launchtree.wire._findings import Finding
from launchtree.wire._limits import VERSION
from launchtree.wire._summaries import Forwarded

_log = logging.getLogger(__name__)
_WATERMARK_SECONDS = 0.5
_BEHIND_SECONDS = 10


class Replica:
    takes_frames = False

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._process = Process(settings, shared=True)
        self._history_log = HistoryLog(connection, self._process)
        self._topics = TopicWatch(connection, settings)
        self._limits = RecordLimits(connection)
        self._outbox: Outbox | None = None
        self._followers: list[Follower[Any]] = []

    async def run(self, stop: asyncio.Event) -> None:
        """Returns after a clean stop, outlasts an outage of any length, and raises if a part dies of anything else."""
        create_no_topic_by_asking()
        pack_zstd_with(_zstd.pack)
        patience_seconds = self._process.settings.connect_seconds
        while await self._topics.wait(stop, patience_seconds):
            try:
                await self._work(stop)
            except Unreachable as error:
                _log.warning("%s; starting again from the checkpoints", error)
                patience_seconds = inf
                end_stray_tasks()
                await pause(stop, 1)

    async def _work(self, stop: asyncio.Event) -> None:
        connection, process = self._connection, self._process
        await self._limits.ask()
        outbox = self._outbox = Outbox(connection, self._limits)
        async with connected(outbox.producer, connection):
            self._followers = [
                Follower(
                    connection,
                    topics.EVENTS,
                    topics.STAGE1_GROUP,
                    process,
                    outbox,
                    lambda n: Stage1Worker(n, process, outbox),
                ),
                Follower(
                    connection,
                    topics.PROGRESS,
                    topics.STAGE2_GROUP,
                    process,
                    outbox,
                    lambda n: Stage2Worker(process, outbox),
                ),
            ]
            consumed = asyncio.Event()
            work = [self._consume(stop, consumed), self._topics.run(outbox, stop)]
            work += [self._keep_time(outbox, stop), follow_findings(connection, process, stop)]
            work += [process.keep_chronicle(self._stages, stop), self._history_log.run(consumed)]
            try:
                await all_of(work)
            except (KafkaError, OSError, asyncio.TimeoutError) as error:
                kind = Unreachable if is_passing(error) else BrokerError
                raise kind(f"cannot use Kafka at {connection.brokers}: {str(error) or 'no answer in time'}") from None
            finally:
                self._followers = []

    async def _consume(self, stop: asyncio.Event, consumed: asyncio.Event) -> None:
        """What this process has counted is in no checkpoint, so its last word on that goes into the history."""
        await all_of(follower.run(stop) for follower in self._followers)
        self._process.write_last_shares()
        consumed.set()

    def accept(self, record: bytes) -> None:
        raise TypeError("a replica takes frames from Kafka only")

    def not_ready(self) -> str | None:
        if self._outbox is None or not self._followers:
            return self._topics.trouble or f"connecting to Kafka at {self._connection.brokers}"
        return next(filter(None, (part.not_ready() for part in self._followers)), None) or self._outbox.not_ready()

    def behind(self) -> str | None:
        delays = [(delay_ns, each.topic) for each in self._followers for delay_ns in each.delays_ns().values()]
        delay_ns, topic = max(delays, default=(0, ""))
        return f"behind by {delay_ns / 1e9:.0f} s on {topic}" if delay_ns >= _BEHIND_SECONDS * 1e9 else None

    def snapshot(self) -> Snapshot:
        stage1, stage2 = ([worker.stage for worker in self._workers(stage).values()] for stage in (0, 1))
        snapshot = self._process.snapshot(stage1, stage2)
        for topic, count in self._process.checkpoints.items():
            snapshot.set(catalogue.CHECKPOINTS, (topic,), count)
        for topic, count in self._process.expired.items():
            snapshot.set(catalogue.EXPIRED, (topic,), count)
        snapshot.set(catalogue.BACKLOG, (), sum(backlog.bytes for backlog in self._process.backlogs))
        snapshot.set(catalogue.REREADS, (), self._process.rereads)
        for follower in self._followers:
            for partition, delay_ns in follower.delays_ns().items():
                snapshot.set(catalogue.CONSUMER_DELAY, (follower.topic, str(partition)), delay_ns)
            for partition, lag in follower.lags().items():
                snapshot.set(catalogue.CONSUMER_LAG, (follower.topic, str(partition)), lag)
        return snapshot

    def findings(self) -> list[Finding]:
        return self._process.recent.findings()

    def jobs(self, only: str | None = None) -> list[AttemptRow]:
        return attempt_rows(self._stages(), only)

    def cluster(self, job: str | None = None, seconds: float = inf) -> Cluster:
        self._process.refresh(self._stages(), job, seconds)
        late = f"This replica is {behind}, so what it shows is late." if (behind := self.behind()) else None
        return self._process.cluster(filter(None, [self._history_log.note, late]))

    def _stages(self) -> list[Stage2]:
        return [worker.stage for worker in self._workers(1).values()]

    def _workers(self, stage: int) -> dict[int, Any]:
        return self._followers[stage].workers if self._followers else {}

    async def _keep_time(self, outbox: Outbox, stop: asyncio.Event) -> None:
        """Tell every partition of stage 2 how far this replica's part of stage 1 has come, also when it is idle."""
        headers = {THRESHOLDS: msgspec.json.encode(self._process.settings.thresholds).decode()}
        while not stop.is_set():
            self._process.expire(time.time_ns())
            watermarks = {
                number: worker.watermark_ns for number, worker in self._workers(0).items() if worker.watermark_ns
            }
            if watermarks:
                self._process.watermark_ns = min(watermarks.values())
                partitions = len(await outbox.partitions_of(topics.EVENTS))
                record = msgspec.msgpack.encode(Forwarded(VERSION, watermarks=watermarks, partitions=partitions))
                for partition in await outbox.partitions_of(topics.PROGRESS):
                    await outbox.send(topics.PROGRESS, b"", record, partition, headers)
            await pause(stop, _WATERMARK_SECONDS)
