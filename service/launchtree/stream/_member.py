"""A consumer that knows whether it still belongs to its group. This relies on aiokafka's internals.

The brokers remove a member only after a whole session without a word from it. So each request that they accept is a
lease of one session, counted from its sending, and a replica that wakes from a pause knows at once that it has none.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import CommitFailedError

from launchtree.broker._errors import BrokerError
from launchtree.stream._fetching import Fetched
from launchtree.stream._settings import POLL_BYTES

_POLL_RECORDS = 2000


class Member(AIOKafkaConsumer):  # type: ignore[misc]
    _lease_ends = 0.0

    async def start(self) -> None:
        await super().start()
        self._fetched = Fetched(self._fetcher)
        coordinator = self._coordinator
        coordinator._do_heartbeat = self._renewing(coordinator._do_heartbeat)
        coordinator._do_rejoin_group = self._renewing(coordinator._do_rejoin_group)
        commit = coordinator._do_commit_offsets

        async def fenced_commit(*arguments: Any) -> None:
            # Once removed, aiokafka commits with no generation, which the brokers accept while the group is empty.
            if coordinator.generation < 0:
                raise CommitFailedError("no longer a member")
            await commit(*arguments)

        coordinator._do_commit_offsets = fenced_commit

    async def poll(self, timeout_ms: int) -> dict[Any, Sequence[Any]]:
        """Records by partition, few enough to hold."""
        self._fetched.room = POLL_BYTES
        batches: dict[Any, Sequence[Any]] = await self.getmany(timeout_ms=timeout_ms, max_records=_POLL_RECORDS)
        self._fetched.weigh()
        return batches

    def has_lease(self) -> bool:
        return time.monotonic() < self._lease_ends and self._coordinator.generation >= 0

    def check_alive(self) -> None:
        """With its fetching task dead, aiokafka would go on returning no records."""
        for task in (self._fetcher.error_future, self._coordinator._coordination_task):
            if task.done():
                error = None if task.cancelled() else task.exception()
                raise BrokerError(
                    f"the consumer of group {self._group_id} died: {(error and error.__cause__) or error!r}"
                )

    def _renewing(self, request: Callable[..., Awaitable[bool]]) -> Callable[..., Awaitable[bool]]:
        async def renewing(*arguments: Any) -> bool:
            sent_at = time.monotonic()
            if accepted := await request(*arguments):
                self._lease_ends = sent_at + self._session_timeout_ms / 1000
            return accepted

        return renewing


def end_stray_tasks() -> None:
    """For when all clients have been stopped. One that was stopped in an outage leaves tasks that retry for ever."""
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame and frame.f_globals["__name__"].startswith("aiokafka."):
            task.cancel()
