"""A finding's life: it opens once, is kept up to date, and resolves. Each change is put out as a copy."""

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import TypeVar

from msgspec.structs import replace

from launchtree.core._limits import MAX_FINDINGS, SECOND_NS
from launchtree.core.compare._job import Job
from launchtree.core.compare._observations import GroupEnded, Heard, Observation, Reported
from launchtree.core.compare._presence import Watermarks
from launchtree.core.detect._detector import Detector, Verdict, Verdicts
from launchtree.core.detect._evidence import nodes_of, process_of
from launchtree.core.detect._kinds import DETECTORS
from launchtree.core.detect._thresholds import Thresholds
from launchtree.core.measure._tallies import JobTally
from launchtree.wire._findings import CRITICAL, INFO, SEVERITIES, Finding
from launchtree.wire._limits import MAX_INTEGER, VERSION

MAX_CULPRITS = 64
REPUBLISH_NS = 10 * SECOND_NS
"""Open findings are put out again this often, with their current figures."""
_D = TypeVar("_D", bound=Detector)


def finding_id(job: Job, kind: str, about: str, onset: object, culprits: Iterable[int]) -> str:
    """Users have stored these, and repeated input must give them again. So what is hashed never changes."""
    sources = [job.members[rank].source for rank in culprits if rank in job.members]
    hashed = repr((job.name, job.attempt, f"{kind}:{about}", onset, sources))
    return blake2b(hashed.encode(), digest_size=8).hexdigest()


class Findings:
    """One attempt's detectors, and the findings that they hold to."""

    def __init__(self, job: Job, watermarks: Watermarks, chosen: Thresholds, changed: list[Finding]) -> None:
        """`changed` is where findings are put out."""
        self.open: dict[tuple[str, str], Finding] = {}
        """By kind and subject."""
        self.published_ns = 0
        self.detectors = [detector(job, watermarks, chosen, self.open.values()) for detector in DETECTORS]
        self.readers: defaultdict[type[Observation], list[Detector]] = defaultdict(list)
        for detector in self.detectors:
            for observation in detector.reads:
                self.readers[observation].append(detector)
        self.needs_each_summary = any(Heard not in detector.reads for detector in self.readers[Reported])
        self._held: defaultdict[str, dict[str, Verdict]] = defaultdict(dict)
        self.job = job
        self._changed = changed

    def detector(self, kind: type[_D]) -> _D:
        return next(detector for detector in self.detectors if isinstance(detector, kind))

    def ask(self, detector: Detector, observation: Observation, tally: JobTally) -> None:
        """Bring one kind's findings in line with what its detector says now."""
        held = self._held[detector.kind]
        verdicts = detector.judge(observation, held)
        if verdicts is not held:
            recovered = type(observation) is not GroupEnded and detector.has_recovered()
            self._follow(detector.kind, verdicts, "recovered" if recovered else "job_ended", tally)

    def hold(self, subject: str, finding: Finding, onset: object = None) -> None:
        """Take a finding as open, without putting it out."""
        self.open[finding.kind, subject] = finding
        self._held[finding.kind][subject] = Verdict(
            onset=onset,
            ranks=finding.ranks,
            evidence=finding.evidence,
            step=finding.step,
            summary=finding.summary,
            stacks=finding.stacks,
            cause=finding.cause,
            lost_ns=finding.lost_ns,
            critical=finding.severity == CRITICAL,
            info=finding.severity == INFO,
        )

    def republish(self, now_ns: int) -> None:
        if self.open and now_ns - self.published_ns >= REPUBLISH_NS:
            self.published_ns = now_ns
            for finding in self.open.values():
                finding.updated_ns = self.job.clock_ns
                self._changed.append(replace(finding))

    def end(self, *, for_good: bool = False) -> None:
        staying = () if for_good else [detector.kind for detector in self.detectors if detector.outlives_job]
        for kind, subject in list(self.open):
            if kind not in staying:
                self._resolve(kind, subject, "job_ended")

    def _follow(self, kind: str, verdicts: Verdicts, resolution: str, tally: JobTally) -> None:
        held = self._held[kind]
        for subject, before in list(held.items()):
            verdict = verdicts.get(subject)
            if verdict is None or not self._is_same(kind, subject, before, verdict):
                self._resolve(kind, subject, resolution)
            elif verdict is not before:
                self._update(kind, subject, verdict)
        for subject, verdict in verdicts.items():
            if subject in held:
                continue
            if len(held) >= MAX_FINDINGS:
                tally.drop("finding_limit")
            else:
                self._open(kind, subject, verdict)
                tally.findings[kind] += 1

    def _is_same(self, kind: str, subject: str, before: Verdict, verdict: Verdict) -> bool:
        """Of a restored finding's onset, only the id is left."""
        if before.onset is None and verdict.onset is not None:
            return self._id_of(kind, subject, verdict) == self.open[kind, subject].id
        return before.onset == verdict.onset

    def _id_of(self, kind: str, subject: str, verdict: Verdict) -> str:
        about = subject if verdict.about is None else verdict.about
        return finding_id(self.job, kind, about, verdict.onset, sorted(verdict.ranks)[:MAX_CULPRITS])

    def _open(self, kind: str, subject: str, verdict: Verdict) -> None:
        job, culprits = self.job, sorted(verdict.ranks)[:MAX_CULPRITS]
        finding = Finding(
            version=VERSION,
            id=self._id_of(kind, subject, verdict),
            kind=kind,
            severity=verdict.severity,
            job=job.name,
            attempt=job.attempt,
            ranks=culprits,
            nodes=nodes_of(job, culprits),
            cause=verdict.cause,
            lost_ns=verdict.lost_ns and min(verdict.lost_ns, MAX_INTEGER),
            opened_ns=job.clock_ns,
            updated_ns=job.clock_ns,
            resolved_ns=None,
            resolution=None,
            summary=verdict.summary,
            evidence=verdict.evidence,
            step=verdict.step,
            processes=[process_of(job, rank) for rank in culprits],
            stacks=list(verdict.stacks),
        )
        self.hold(subject, finding, verdict.onset)
        self._changed.append(replace(finding))

    def _update(self, kind: str, subject: str, verdict: Verdict) -> None:
        """Only a change of severity or of the stacks is put out at once."""
        finding = self.open[kind, subject]
        finding.summary, finding.cause = verdict.summary, verdict.cause
        finding.lost_ns = verdict.lost_ns and min(verdict.lost_ns, MAX_INTEGER)
        finding.updated_ns = max(finding.updated_ns, self.job.clock_ns)
        severity = max(finding.severity, verdict.severity, key=SEVERITIES.index)
        if severity != finding.severity or finding.stacks != list(verdict.stacks):
            finding.severity, finding.stacks = severity, list(verdict.stacks)
            self._changed.append(replace(finding))
        self.hold(subject, finding, verdict.onset)

    def _resolve(self, kind: str, subject: str, resolution: str) -> None:
        del self._held[kind][subject]
        finding = self.open.pop((kind, subject))
        finding.resolved_ns = finding.updated_ns = max(finding.updated_ns, self.job.clock_ns)
        finding.resolution = resolution
        self._changed.append(finding)
