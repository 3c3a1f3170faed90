"""All that is known of the cluster at one moment. Taking it is quick, and views of it can be made on another thread."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from launchtree.core._limits import SECOND_NS
from launchtree.core.compare.life._attempts import STARTING
from launchtree.core.views._jobs import AttemptRow
from launchtree.core.views._recent import urgency
from launchtree.core.views.history._shares import Figures, figures_of
from launchtree.core.views.history._store import Kept
from launchtree.wire._findings import Finding
from launchtree.wire._frames import WINDOW
from launchtree.wire._history import Attempt, Course, HeatGrid, Key, Resolved, Share, key_for, key_of

_STALE_NS = 180 * SECOND_NS
"""An attempt that goes on is written at least twice a minute."""
_R = TypeVar("_R", Course, HeatGrid)


@dataclass
class Cluster:
    now_ns: int
    kept: dict[Key, Kept]
    recent: Sequence[Finding]
    """Those that are open, or resolved a short while ago."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def attempts(self) -> dict[str, list[Attempt]]:
        """By job, oldest first."""
        found: defaultdict[str, list[Attempt]] = defaultdict(list)
        for kept in self.kept.values():
            if type(kept.head) is Attempt:
                found[kept.job].append(kept.head)
        for attempts in found.values():
            attempts.sort(key=lambda attempt: (attempt.created_ns, attempt.started_ns))
        return dict(found)

    @cached_property
    def findings(self) -> dict[str, list[Finding]]:
        """By job: open ones by urgency, and then the latest first. Those of the past lack stacks and evidence."""
        known = {kept.head.id: kept.head for kept in self.kept.values() if type(kept.head) is Finding}
        known |= {each.id: each for each in self.recent if each.resolved_ns is not None or each.id not in known}
        opened = sorted((each for each in known.values() if each.resolved_ns is None), key=urgency)
        past = sorted((each for each in known.values() if each.resolved_ns is not None), key=lambda f: -f.opened_ns)
        found: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in opened + past:
            found[finding.job].append(finding)
        return dict(found)

    @cached_property
    def opened(self) -> list[Finding]:
        return sorted((f for each in self.findings.values() for f in each if f.resolved_ns is None), key=urgency)

    @cached_property
    def _named(self) -> dict[tuple[str, str], list[Attempt]]:
        found: defaultdict[tuple[str, str], list[Attempt]] = defaultdict(list)
        for attempts in self.attempts.values():
            for attempt in attempts:
                found[attempt.job, attempt.attempt].append(attempt)
        return found

    @cached_property
    def _whole(self) -> dict[str, Finding]:
        return {finding.id: finding for finding in self.recent}

    @cached_property
    def _shares(self) -> dict[str, list[Kept]]:
        found: defaultdict[str, list[Kept]] = defaultdict(list)
        for kept in self.kept.values():
            if kept.kind is Share:
                found[kept.job].append(kept)
        return found

    def jobs(self) -> set[str]:
        return self.attempts.keys() | self.findings.keys()

    def latest(self, job: str) -> Attempt | None:
        """The attempt that stands for its job: the last that goes on, or else the last."""
        attempts = self.attempts.get(job, [])
        if len(attempts) == 1:
            return attempts[0]
        going = [each for each in attempts if each.ended_ns is None and not self.is_stale(each)]
        return (going or attempts)[-1] if attempts else None

    def posted_ns(self, attempt: Attempt) -> int:
        return self.kept[key_of(attempt)].posted_ns

    def is_stale(self, attempt: Attempt) -> bool:
        """It has not ended, and no replica writes of it any more."""
        return attempt.ended_ns is None and self.now_ns - self.posted_ns(attempt) > _STALE_NS

    def detail(self, kind: type[_R], attempt: Attempt) -> _R | None:
        kept = self.kept.get(key_for(kind, attempt.job, attempt.handle))
        record = kept.record() if kept else None
        return record if isinstance(record, kind) else None

    def figures(self, job: str) -> Figures | None:
        """Of the processes that have counted since its latest attempt began."""
        shares, latest = self._shares.get(job, []), self.latest(job)
        current = [kept for kept in shares if latest is None or kept.posted_ns >= latest.created_ns]
        records = [record for kept in current or shares if isinstance(record := kept.record(), Share)]
        return figures_of(records) if records else None

    def finding(self, id: str) -> Finding | None:
        found = next((each for findings in self.findings.values() for each in findings if each.id == id), None)
        return found and self.whole(found)

    def whole(self, finding: Finding) -> Finding:
        """With its stacks and its evidence."""
        kept = self.kept.get(key_for(Resolved, finding.job, finding.id))
        record = kept.record() if kept and self._whole.get(finding.id) is not finding else None
        return record.finding if isinstance(record, Resolved) else finding

    def attempt_of(self, finding: Finding) -> Attempt | None:
        same = self._named.get((finding.job, finding.attempt), ())
        return next((each for each in reversed(same) if each.created_ns <= finding.opened_ns), None)

    def attempt_named(self, job: str, name: str) -> Attempt | None:
        """By its handle, or else the latest with this name."""
        return next(
            (each for each in reversed(self.attempts.get(job, ())) if name in (each.handle, each.attempt)), None
        )

    def findings_of(self, attempt: Attempt) -> list[Finding]:
        named = (each for each in self.findings.get(attempt.job, ()) if each.attempt == attempt.attempt)
        return [finding for finding in named if self.attempt_of(finding) is attempt]

    def counted(self, findings: Iterable[Finding]) -> Iterable[Finding]:
        """Without those of a profiler window, which repeat what the live attempt beside it has."""
        return (each for each in findings if WINDOW not in each.attempt or self.attempt_of(each))

    def ranks_of(self, finding: Finding) -> int | None:
        attempt = self.attempt_of(finding) or self.latest(finding.job)
        return attempt.world_size if attempt else None

    def row(self, attempt: Attempt) -> AttemptRow:
        fields = {name: getattr(attempt, name) for name in AttemptRow.__struct_fields__ if name != "stale"}
        return AttemptRow(**fields, stale=self.is_stale(attempt))

    def rows(self, live: Sequence[AttemptRow] = (), only: str | None = None) -> list[AttemptRow]:
        """By job, and oldest first. `live` are this process's own, which are newer and may have replaced a start."""
        own, jobs = {(row.job, row.attempt): row for row in live}, {row.job for row in live}
        rows = []
        for job, attempts in self.attempts.items():
            last = {attempt.attempt: attempt for attempt in attempts} if only in (None, job) else {}
            for attempt in attempts if last else ():
                row = own.get((job, attempt.attempt))
                if row and last[attempt.attempt] is attempt and row.started_ns <= (attempt.ended_ns or row.started_ns):
                    rows.append(own.pop((job, attempt.attempt)))
                elif job not in jobs or attempt.state != STARTING:
                    rows.append(self.row(attempt))
        return sorted([*rows, *own.values()], key=lambda row: row.job)
