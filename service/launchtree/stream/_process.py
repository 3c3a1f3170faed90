"""What a service process has once, whichever partitions it owns: its counters, findings, history and log."""

import asyncio
import logging
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from weakref import WeakSet

from launchtree.core._backlog import Backlog
from launchtree.core._limits import MAX_DETAIL, SECOND_NS
from launchtree.core._native import why_not_native
from launchtree.core._stage1 import Stage1
from launchtree.core._stage2 import Fault, Stage2
from launchtree.core.detect._thresholds import Thresholds
from launchtree.core.measure._tallies import INTERNAL_ERROR, Tallies
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._recent import RecentFindings
from launchtree.core.views.history._chronicle import Chronicle, Task
from launchtree.core.views.history._store import History
from launchtree.metrics._catalogue import STAGE1_INFO
from launchtree.metrics._snapshot import Snapshot
from launchtree.stream._settings import Settings
from launchtree.wire._decoding import FrameError
from launchtree.wire._findings import INFO, Finding
from launchtree.wire._history import Resolved

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # only the service logs findings; a report prints them
_QUIET_SECONDS = 10
_REMINDER_SECONDS = 600
_CHRONICLE_SECONDS = 0.5
SLICE_SECONDS = 0.02
"""The longest stretch of work: group heartbeats and scrapes share the event loop."""
PLEASE_REPORT = "this is a fault in launchtree; please report it"


def fault_of(bug: Exception) -> FrameError:
    """To reject a record with. Dying would stop every job's monitoring at the same record, at each restart."""
    error = FrameError(INTERNAL_ERROR, PLEASE_REPORT)
    error.__cause__ = bug
    return error


async def pause(stop: asyncio.Event, seconds: float) -> None:
    """Sleep, unless the process is told to stop."""
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)


async def all_of(work: Iterable[Awaitable[None]]) -> None:
    """Run side by side. If one fails, the others are ended first."""
    parts = [asyncio.ensure_future(part) for part in work]
    try:
        await asyncio.gather(*parts)
    finally:
        for part in parts:
            part.cancel()
        await asyncio.gather(*parts, return_exceptions=True)


class Process:
    def __init__(self, settings: Settings, *, detail: bool = False, shared: bool = False) -> None:
        """If it is `shared`, its history is to be written to Kafka."""
        self.settings = settings
        self.tallies = Tallies(detail=detail)
        self.recent = RecentFindings(MAX_DETAIL) if detail else RecentFindings()
        self.history = History(settings.history_mebibytes * 2**20, shared=shared)
        self._chronicle = Chronicle(self.history, self.tallies, self.recent, uuid.uuid4().hex[:12])
        self._rest_ns = SECOND_NS * shared  # so that no reader of the page floods the topic
        self.checkpoints: Counter[str] = Counter()
        """Committed ones, by input topic."""
        self.expired: Counter[str] = Counter()
        """Records, by input topic."""
        self.rereads = 0
        self.watermark_ns = 0
        """The lowest that its stage 1 last sent."""
        self.backlogs: WeakSet[Backlog] = WeakSet()
        self._began_ns = time.time_ns()
        self._quiet_until: dict[str, float] = {}

    def reject(self, where: str, error: FrameError) -> None:
        """Count a record that is no use, and log it."""
        self.tallies.unattributed.drop(error.reason)
        self._warn(where, error.reason, error, error.__cause__)

    def note_expired(self, topic: str, partition: int, count: int) -> None:
        self.expired[topic] += count
        if self._may_log(f"expired {topic}"):
            _log.error(
                "%d records of %s[%d] passed the topic's retention unread (%d of this topic so far); "
                "add replicas, or raise retention.ms and retention.bytes",
                *(count, topic, partition, self.expired[topic]),
            )

    def note_reread(self, where: str, count: int) -> None:
        self.rereads += 1
        if self._may_log("reread"):
            _log.warning(
                "reading %d records of %s again: one events partition is so far behind another "
                "that what waits for it does not fit --buffer-mebibytes",
                *(count, where),
            )

    def compare_thresholds(self, others: Thresholds, at_ns: int) -> None:
        """What was written before this process began may be from before a change to all replicas."""
        own = self.settings.thresholds
        differing = [name for name, value in own.items() if others.get(name, value) != value]
        if differing and at_ns >= self._began_ns and self._may_log("thresholds", _REMINDER_SECONDS):
            _log.warning(
                "another replica has %s, so a job's findings depend on which replica judges it",
                ", ".join(f"--{name.replace('_', '-')} {others[name]:g} (here {own[name]:g})" for name in differing),
            )

    def log_fault(self, fault: Fault) -> None:
        """Stage 2 has counted it."""
        self._warn(f"part of the work on job {fault.job[:200]}", INTERNAL_ERROR, PLEASE_REPORT, fault.error)

    def post(self, finding: Finding) -> None:
        """Show a finding of this process's own, and log it if it is news."""
        if self.note(finding, time.time_ns(), is_own=True):
            state = finding.severity if finding.resolution is None else f"resolved ({finding.resolution})"
            level = logging.WARNING if finding.resolution is None and finding.severity != INFO else logging.INFO
            _log.log(level, "%s %s in job %s, %s: %s", finding.kind, finding.id, finding.job, state, finding.summary)

    def note(self, finding: Finding, at_ns: int, *, is_own: bool) -> bool:
        """Show a finding of any replica's. Returns whether it is news."""
        if finding.resolved_ns is not None:
            resolved = Resolved(job=finding.job, clock_ns=finding.updated_ns, finding=finding)
            self.history.post(resolved, at_ns, is_own=is_own)
        return self.recent.post(finding, at_ns)

    async def keep_chronicle(self, stages: Callable[[], Sequence[Stage2]], stop: asyncio.Event) -> None:
        while not stop.is_set():
            pause_at = time.monotonic() + SLICE_SECONDS
            for task in self._chronicle.due(stages(), time.time_ns()):
                self._write([task])
                if time.monotonic() >= pause_at:
                    await asyncio.sleep(0)
                    pause_at = time.monotonic() + SLICE_SECONDS
            await pause(stop, _CHRONICLE_SECONDS)

    def write_retired(self, stage: Stage2) -> None:
        self._write(self._chronicle.retired(stage, time.time_ns()))

    def refresh(self, stages: Sequence[Stage2], only: str | None, seconds: float) -> None:
        """Bring the history of one job, or of all, up to this moment, as far as that can be done in the time."""
        stop_at = time.monotonic() + seconds
        for task in self._chronicle.changed(stages, time.time_ns(), only, self._rest_ns):
            self._write([task])
            if time.monotonic() >= stop_at:
                return

    def write_last_shares(self) -> None:
        self._write(self._chronicle.changed((), time.time_ns(), None, 0))

    def snapshot(self, stage1: Sequence[Stage1], stage2: Sequence[Stage2]) -> Snapshot:
        snapshot = Snapshot(self.tallies, stage1, stage2, self.settings.max_rank_series, self.settings.max_series)
        snapshot.add_history(self.history)
        snapshot.set(STAGE1_INFO, ("python" if why_not_native(wanted=self.settings.native) else "native",), 1)
        return snapshot

    def cluster(self, notes: Iterable[str] = ()) -> Cluster:
        return Cluster(time.time_ns(), self.history.frozen(), self.recent.findings(), list(notes))

    def _write(self, tasks: Iterable[Task]) -> None:
        for job, write in tasks:
            try:
                write()
            except Exception as error:
                self.tallies.unattributed.drop(INTERNAL_ERROR)
                self.log_fault(Fault(job, error))

    def expire(self, now_ns: int) -> None:
        self.history.expire(now_ns)
        self.tallies.expire(now_ns, int(self.settings.series_expiry_seconds * 1e9))
        self.recent.expire(now_ns)

    def _warn(self, where: str, reason: str, detail: object, cause: BaseException | None) -> None:
        if self._may_log(reason):
            count = self.tallies.unattributed.dropped[reason]
            _log.warning("skipped %s (%s, %d so far): %.300s", where, reason, count, detail, exc_info=cause)

    def _may_log(self, subject: str, quiet_seconds: float = _QUIET_SECONDS) -> bool:
        """So that nothing floods the log."""
        if time.monotonic() < self._quiet_until.get(subject, 0):
            return False
        self._quiet_until[subject] = time.monotonic() + quiet_seconds
        return True
