"""Stage 2: the jobs of one partition of the internal topic. Its only clock is stage 1's watermarks."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from launchtree.core import _hangs as hangs
from launchtree.core import _matching as matching
from launchtree.core import _members as members
from launchtree.core import _mismatches as mismatches
from launchtree.core._findings import resolve
from launchtree.core._job import Context, Job
from launchtree.core._limits import MAX_ATTEMPTS, MAX_ATTEMPTS_OF_JOB, MAX_RANKS, SECOND_NS, SOURCE_MEMORY_NS
from launchtree.core._seen import Seen
from launchtree.core._tallies import Tallies
from launchtree.core._tensor_findings import resolve_quiet
from launchtree.core._thresholds import Thresholds
from launchtree.wire._findings import Finding
from launchtree.wire._frames import TIMED_OUT
from launchtree.wire._summaries import Forwarded, Summary

REPUBLISH_NS = 10 * SECOND_NS
"""Open findings are put out again this often, with their current figures."""
_LOOK_NS = SECOND_NS // 4
_NEXT_FILE_NS = 300 * SECOND_NS
"""How long a replay whose ranks have all ended waits for the ranks that it lacks."""
_ABANDONED_NS = 86_400 * SECOND_NS
_CLOCK = "watermarks"


class Stage2:
    def __init__(self, tallies: Tallies, thresholds: Thresholds) -> None:
        self.jobs: dict[tuple[str, str], Job] = {}
        """By name and attempt, oldest first. Ended ones stay a while, so that repeated summaries are known."""
        self.watermarks: dict[int, int] = {}
        self.settled_ns = 0
        self.looked_ns = 0
        self._tallies = tallies
        self._thresholds = thresholds
        self._changed: list[Finding] = []

    def consume(self, record: Forwarded) -> None:
        for summary in record.summaries:
            self._apply(record.job, summary, record.partition)
        if record.watermarks:
            for partition, watermark_ns in record.watermarks.items():
                self.watermarks[partition] = max(self.watermarks.get(partition, 0), watermark_ns)
            self.settled_ns = min(self.watermarks.values()) if len(self.watermarks) >= record.partitions else 0
            now_ns = max(record.watermarks.values())
            if abs(now_ns - self.looked_ns) >= _LOOK_NS:
                self.looked_ns = now_ns
                self._look(now_ns)

    def end_all(self) -> None:
        for job in self.running():
            self._end(job, self.context(job))

    def running(self) -> list[Job]:
        return [job for job in self.jobs.values() if not job.ended]

    def take_changes(self) -> list[Finding]:
        changed = self._changed[:]
        self._changed.clear()
        return changed

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        """The state, in pieces that can be lost one at a time. All output must have been taken."""
        yield _CLOCK, msgspec.msgpack.encode((self.watermarks, self.settled_ns, self.looked_ns))
        for job in self.jobs.values():
            try:
                yield f"job {job.name[:200]}", msgspec.msgpack.encode(job)
            except OverflowError:  # sums of nonsense times
                self._tallies.job(job.name).drop("unsaved_state")

    def restore(self, piece: str, data: bytes) -> None:
        if piece == _CLOCK:
            self.watermarks, self.settled_ns, self.looked_ns = msgspec.msgpack.decode(
                data, type=tuple[dict[int, int], int, int]
            )
        else:
            job = msgspec.msgpack.decode(data, type=Job)
            self.jobs[job.name, job.attempt] = job

    def context(self, job: Job) -> Context:
        return Context(self._thresholds, self.watermarks, self.settled_ns, self._tallies.job(job.name), self._changed)

    def _apply(self, name: str, summary: Summary, partition: int) -> None:
        job = self.jobs.get((name, summary.attempt)) or self._new_job(name, summary)
        if job is None:
            self._tallies.job(name).drop("job_limit")
            return
        seen = job.seen.get(summary.source)
        if seen is None:
            if len(job.seen) >= 2 * MAX_RANKS:
                oldest = next(iter(job.seen))
                del job.seen[oldest]
                job.replaced.discard(oldest)
            seen = job.seen[summary.source] = Seen()
        if summary.ended == TIMED_OUT:
            if seen.last != summary.seq or job.ended:
                return
        elif seen.admit(summary.seq) is None:
            return
        context = self.context(job)
        job.ended, job.heard_ns = False, max(job.heard_ns, summary.arrived_ns)
        members.apply(job, summary, partition, context)
        if not job.running and len(job.members) >= job.world_size > 0:
            self._end(job, context)

    def _new_job(self, name: str, summary: Summary) -> Job | None:
        """None if there is no room. Only an ended attempt, or an earlier one of the same job, ever makes way."""
        same = [key for key in self.jobs if key[0] == name]
        if len(same) >= MAX_ATTEMPTS_OF_JOB:
            evicted = self.jobs.pop(min(same, key=lambda key: (not self.jobs[key].ended, self.jobs[key].heard_ns)))
            if not evicted.ended:
                self._tallies.job(name).drop("attempt_evicted")
                self._end(evicted, self.context(evicted))
        elif len(self.jobs) >= MAX_ATTEMPTS:
            oldest = next((key for key, job in self.jobs.items() if job.ended), None)
            if oldest is None:
                return None
            del self.jobs[oldest]
        job = self.jobs[name, summary.attempt] = Job(name, summary.attempt, summary.arrived_ns)
        return job

    def _look(self, now_ns: int) -> None:
        newest = {job.name: job for job in self.jobs.values()}
        for key, job in list(self.jobs.items()):
            if job.ended:
                if now_ns - job.heard_ns > SOURCE_MEMORY_NS:
                    del self.jobs[key]
                elif job.members and now_ns - job.heard_ns > _NEXT_FILE_NS:
                    self.jobs[key] = Job(job.name, job.attempt, job.created_ns, job.heard_ns, ended=True, seen=job.seen)
                continue
            context = self.context(job)
            job.clock_ns = max(job.clock_ns, now_ns)
            for lane in job.lanes.values():
                if lane.order:
                    mismatches.judge_overdue(job, lane, context)
                    matching.close_ready(job, lane, context)
            hangs.check(job, context)
            resolve_quiet(job, context)
            if self._is_over(job, newest[job.name], context):
                self._end(job, context)
            elif job.findings and now_ns - job.published_ns >= REPUBLISH_NS:
                job.published_ns = now_ns
                for finding in job.findings.values():
                    finding.updated_ns = job.clock_ns
                    self._changed.append(replace(finding))

    def _is_over(self, job: Job, newest: Job, context: Context) -> bool:
        quiet_ns = self.settled_ns - job.heard_ns
        if not job.running:
            return quiet_ns >= (self._thresholds.hang_ns if job.live else _NEXT_FILE_NS)
        # An attempt that was killed sends no last frames, but its successor shows that it is over.
        replaced = newest is not job and self.settled_ns >= newest.created_ns >= job.heard_ns - self._thresholds.hang_ns
        if replaced and all(m.ended is not None or context.is_silent(m) for m in job.members.values()):
            return True
        return quiet_ns >= _ABANDONED_NS

    def _end(self, job: Job, context: Context) -> None:
        for lane in job.lanes.values():
            matching.close_all(job, lane, context)
        hangs.check(job, context)
        late = [
            set.intersection(*(set(v.hits) for v in lane.verdicts))
            for lane in job.lanes.values()
            if 1 < len(lane.verdicts) <= 10
        ]
        job.suspects = sorted({rank for ranks in late for rank in ranks if f"straggler:{rank}" not in job.findings})
        for about in list(job.findings):
            resolve(job, context, about, "job_ended")
        for lane in job.lanes.values():
            lane.stragglers, lane.verdicts, lane.marks, lane.transfers = {}, [], {}, {}
        job.stalled.clear()
        job.ended = True
