"""Stage 2: the jobs of one partition of the internal topic. Its only clock is stage 1's watermarks.

A summary goes to the comparison of its job's ranks, and what that observes goes on to the job's detectors. A fault
in launchtree costs the work in which it struck: the other jobs go on, and so do the same job's other detectors.
"""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from launchtree.core._limits import MAX_ATTEMPTS, MAX_ATTEMPTS_OF_JOB, MAX_OPEN_CALLS, SECOND_NS, SOURCE_MEMORY_NS
from launchtree.core.compare import _matching as matching
from launchtree.core.compare import _members as members
from launchtree.core.compare._context import Context
from launchtree.core.compare._heartbeats import Unread
from launchtree.core.compare._job import Job, Life
from launchtree.core.compare._observations import JobEnded, Observation, TimePassed
from launchtree.core.compare._presence import Watermarks, note_overdue
from launchtree.core.compare._table import Ledger
from launchtree.core.compare.columns import _batches as batches
from launchtree.core.compare.ledger import _entries as entries
from launchtree.core.compare.life import _attempts as attempts
from launchtree.core.detect._findings import Findings
from launchtree.core.detect._thresholds import Thresholds
from launchtree.core.detect.hang._detector import Hang
from launchtree.core.detect.hang._limits import HANG_SECONDS
from launchtree.core.measure._tallies import INTERNAL_ERROR, JobTally, Tallies
from launchtree.core.storage._job_format import CLOCK_PIECE
from launchtree.core.storage._jobs import load_clock, load_job, save_clock, save_job
from launchtree.wire._findings import Finding
from launchtree.wire._frames import BESIDE_LIVE, JOINING, WITNESS
from launchtree.wire._heartbeats import contents_of
from launchtree.wire._summaries import Forwarded, Heartbeats, Summary

LOOK_NS = SECOND_NS // 4


class Fault(NamedTuple):
    job: str
    error: Exception


class Stage2:
    def __init__(self, tallies: Tallies, thresholds: Thresholds, max_open_calls: int = MAX_OPEN_CALLS) -> None:
        self.jobs: dict[tuple[str, str], Job] = {}
        """By name and attempt, oldest first. Ended ones stay a while, so that repeated summaries are known."""
        self.watermarks = Watermarks(HANG_SECONDS.ns(thresholds))
        self._findings: dict[tuple[str, str], Findings] = {}
        self._by_name: dict[str, dict[str, Job]] = {}
        self._looked_ns = 0
        self._tallies = tallies
        self._thresholds = thresholds
        self._max_open_calls = max_open_calls
        self._changed: list[Finding] = []
        self._retired: deque[tuple[Findings, bool]] = deque(maxlen=MAX_ATTEMPTS)
        self._fault: Fault | None = None

    def consume(self, record: Forwarded) -> None:
        self.apply(record.job, contents_of(record), record.partition)
        if record.watermarks:
            self.advance(record.watermarks, record.partitions)

    def apply(self, name: str, contents: Iterable[Summary | Heartbeats], partition: int) -> None:
        for each in contents:
            try:
                if isinstance(each, Heartbeats):
                    self._apply_columns(name, each, partition)
                else:
                    self._apply(name, each, partition)
            except Exception as error:
                self._note_fault(name, error)

    def advance(self, watermarks: dict[int, int], partitions: int, apart: Container[str] = ()) -> None:
        """Let time pass for all jobs but those `apart`, whose time the caller keeps with `look_at`."""
        self.watermarks.advance(watermarks, partitions)
        now_ns = max(watermarks.values())
        if abs(now_ns - self._looked_ns) >= LOOK_NS:
            self._looked_ns = now_ns
            for name in [name for name in self._by_name if name not in apart]:
                self.look_at(name, now_ns)

    def look_at(self, name: str, now_ns: int) -> None:
        same = list(self._by_name.get(name, {}).values())
        newest = next((job for job in reversed(same) if not (job.beside_live or job.life.joining)), None)
        if len(same) > 1:
            self._link(name)
        for job in same:
            try:
                self._look_at(job, job if job.beside_live else newest or job, now_ns)
            except Exception as error:
                self._note_fault(name, error)
        if name in self._by_name:
            self._note_if_ended(name)

    def end_all(self) -> None:
        for job in self.running():
            self._end(job)
        for name in self._by_name:
            self._link(name)
        for job in self.jobs.values():
            self._outlive(job)
            self.findings_of(job).end(for_good=True)

    def attempts(self) -> Iterator[list[Job]]:
        """Each job's, oldest first, without profiler windows and provisional attempts that came to nothing."""
        for same in self._by_name.values():
            jobs = list(same.values())
            if listed := [job for job in jobs if attempts.is_listed(job, jobs)]:
                yield listed

    def running(self) -> list[Job]:
        return [job for job in self.jobs.values() if not job.ended]

    def findings_of(self, job: Job) -> Findings:
        return self._findings[job.name, job.attempt]

    def take_changes(self) -> list[Finding]:
        changed = self._changed[:]
        self._changed.clear()
        return changed

    def take_retired(self) -> list[tuple[Findings, bool]]:
        """Attempts as they were before they were thinned out or forgotten, and whether each was listed."""
        retired = list(self._retired)
        self._retired.clear()
        return retired

    def take_fault(self) -> Fault | None:
        """The first since it was last asked. All are counted."""
        fault, self._fault = self._fault, None
        return fault

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        """The state, in pieces that can be lost one at a time. All output must have been taken."""
        yield CLOCK_PIECE, save_clock(self.watermarks, self._looked_ns)
        for job in self.jobs.values():
            try:
                yield f"job {job.name[:200]}", save_job(self.findings_of(job))
            except Exception as error:
                self._tallies.job(job.name).drop("unsaved_state")
                if not isinstance(error, OverflowError):  # which sums of nonsense times cause
                    self._note_fault(job.name, error)

    def restore(self, piece: str, data: bytes) -> None:
        if piece == CLOCK_PIECE:
            self._looked_ns = load_clock(data, self.watermarks)
        else:
            self._keep(load_job(data, self._new_findings))

    def _apply(self, name: str, summary: Summary, partition: int) -> None:
        attempt = summary.attempt
        if JOINING in summary.capabilities:
            attempt = attempts.provisional_attempt(self._by_name.get(name, {}).values(), summary)
        if summary.overdue:
            if job := self.jobs.get((name, attempt)):
                note_overdue(job, summary)
            return
        job = self.jobs.get((name, attempt)) or self._new_job(name, attempt, summary)
        if job is None:
            self._tallies.job(name).drop("job_limit")
        elif members.admit(job, summary):
            job.beside_live |= BESIDE_LIVE in summary.capabilities
            context = self._context(job)
            self._judge(job, members.apply(job, summary, partition, context), context.tally)
            if WITNESS not in summary.capabilities and attempts.all_have_ended(job):
                self._end(job)
            if job.ended:
                self._note_if_ended(name)

    def _apply_columns(self, name: str, beats: Heartbeats, partition: int) -> None:
        """Many at a time while they bring nothing new, and each of the rest as the summary that it was."""
        unread = Unread(beats, partition)
        while unread:
            job, before = self.jobs.get((name, beats.attempt)), len(unread)
            if job is not None and not self.findings_of(job).needs_each_summary:
                context, most = self._context(job), self.findings_of(job).detector(Hang).until_next_look()
                self._judge(job, unread.apply_some(job, max(1, most), context), context.tally)
            if len(unread) == before:
                self.apply(name, [unread.take()], partition)

    def _note_if_ended(self, name: str) -> None:
        if all(job.ended for job in self._by_name[name].values()):
            self._tallies.note_ended(name)

    def _look_at(self, job: Job, newest: Job, now_ns: int) -> None:
        if job.ended:
            if self.findings_of(job).open:
                job.clock_ns = max(job.clock_ns, now_ns)
                self._outlive(job)
                self.findings_of(job).republish(now_ns)
            elif self._looked_ns - job.heard_ns > SOURCE_MEMORY_NS:
                self._forget(job)
            elif job.members and self._looked_ns - job.heard_ns > attempts.NEXT_FILE_NS:
                if not attempts.is_listed(job, ()) and job.life.joining:
                    self._forget(job)
                else:
                    self._retire(job)
                    self._keep(self._new_findings(attempts.remains_of(job)))
            return
        context = self._context(job)
        job.clock_ns = max(job.clock_ns, now_ns)
        self._judge(job, batches.match_if_due(job, context), context.tally)
        self._judge(job, matching.close_overdue(job, context), context.tally)
        self._judge(job, entries.close_overdue(job, context), context.tally)
        attempts.decide(job, self.watermarks)
        self._judge(job, [TimePassed()], context.tally)
        if attempts.is_over(job, newest, self.watermarks):
            self._end(job)
        else:
            self.findings_of(job).republish(now_ns)

    def _end(self, job: Job) -> None:
        context = self._context(job)
        self._judge(job, batches.match(job, context, to_the_last=True), context.tally)
        job.unmatched = None
        self._judge(job, matching.close_all(job, context), context.tally)
        self._judge(job, entries.close_all(job, context), context.tally)
        attempts.decide(job, self.watermarks, final=True)
        self._judge(job, [JobEnded()], context.tally)
        if self.findings_of(job).open:
            attempts.note_stopped(job)
        self.findings_of(job).end()
        matching.discount(job, {r for each in self.findings_of(job).detectors for r in each.doubted()}, context)
        for group in job.groups.values():
            group.marks = {}
        job.ledger, job.ended = Ledger(closed=job.ledger.closed, caused_ns=job.ledger.caused_ns), True

    def _outlive(self, job: Job) -> None:
        findings = self.findings_of(job)
        for detector in findings.detectors if findings.open else ():
            if detector.outlives_job:
                findings.ask(detector, TimePassed(), self._tallies.job(job.name))

    def _link(self, name: str) -> None:
        if restarts := attempts.link(list(self._by_name[name].values()), self.watermarks):
            self._tallies.job(name).restarts += restarts

    def _judge(self, job: Job, observations: Iterable[Observation], tally: JobTally) -> None:
        findings = self.findings_of(job)
        try:
            for observation in observations:
                for detector in findings.readers[type(observation)]:
                    try:
                        findings.ask(detector, observation, tally)
                    except Exception as error:
                        self._note_fault(job.name, error)
        except Exception as error:  # The job can still be looked at, and ended.
            self._note_fault(job.name, error)

    def _note_fault(self, job: str, error: Exception) -> None:
        self._tallies.unattributed.drop(INTERNAL_ERROR)
        self._fault = self._fault or Fault(job, error)

    def _context(self, job: Job) -> Context:
        tally = self._tallies.job(job.name)
        return Context(self.watermarks, tally, JobTally() if job.beside_live else tally, self._max_open_calls)

    def _new_job(self, name: str, attempt: str, summary: Summary) -> Job | None:
        """None if there is no room. Only an ended attempt, or an earlier one of the same job, ever makes way."""
        same = self._by_name.get(name, {}).values()
        if len(same) >= MAX_ATTEMPTS_OF_JOB:
            evicted = min(same, key=lambda job: (not job.ended, job.heard_ns))
            if not evicted.ended:
                self._tallies.job(name).drop("attempt_evicted")
                self._end(evicted)
            self._forget(evicted)
        elif len(self.jobs) >= MAX_ATTEMPTS:
            oldest = next((job for job in self.jobs.values() if job.ended), None)
            if oldest is None:
                return None
            self._forget(oldest)
        job = Job(name, attempt, summary.arrived_ns, life=Life(joining=JOINING in summary.capabilities))
        return self._keep(self._new_findings(job))

    def _new_findings(self, job: Job) -> Findings:
        return Findings(job, self.watermarks, self._thresholds, self._changed)

    def _keep(self, findings: Findings) -> Job:
        job = findings.job
        self.jobs[job.name, job.attempt], self._findings[job.name, job.attempt] = job, findings
        self._by_name.setdefault(job.name, {})[job.attempt] = job
        return job

    def _retire(self, job: Job) -> None:
        if job.members:
            listed = attempts.is_listed(job, list(self._by_name[job.name].values()))
            self._retired.append((self.findings_of(job), listed))

    def _forget(self, job: Job) -> None:
        self._retire(job)
        self._findings.pop((job.name, job.attempt)).end(for_good=True)
        del self.jobs[job.name, job.attempt], self._by_name[job.name][job.attempt]
        if not self._by_name[job.name]:
            del self._by_name[job.name]
