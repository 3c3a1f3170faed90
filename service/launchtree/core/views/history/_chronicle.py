"""Writes the history of the attempts that this process compares, and of what it has counted.

A change of state is written at once. Figures follow every few seconds while an attempt is young, and more seldom as it
ages or the jobs get many. All that an attempt's records say is in its checkpoint, except for its heat map, so a new
owner simply writes them again.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import asdict

from launchtree.core._limits import SECOND_NS
from launchtree.core._stage2 import Stage2
from launchtree.core._words import runs_of
from launchtree.core.compare.life._attempts import state_of
from launchtree.core.detect._findings import Findings
from launchtree.core.measure._tallies import JobTally, Tallies
from launchtree.core.views._jobs import recent_step_ns, row_of, step_change
from launchtree.core.views._notes import notes_on
from launchtree.core.views._recent import RecentFindings
from launchtree.core.views._status import ranks_reporting
from launchtree.core.views.history._heat_grid import heat_grid
from launchtree.core.views.history._shares import share_of
from launchtree.core.views.history._store import History
from launchtree.wire._history import Attempt, Course, HeatGrid, handle_of, key_for

_SHORTEST_NS, _LONGEST_NS = 2 * SECOND_NS, 30 * SECOND_NS
_PER_JOB_NS = 3 * SECOND_NS // 100
_MAX_NODES = 16_384
_MAX_RUNS = 1024

Task = tuple[str, Callable[[], None]]
"""A job's name, and the writing of some of its records."""


class _Mark(NamedTuple):
    first_ns: int
    written_ns: int
    standing: object
    figures: object


class Chronicle:
    def __init__(self, history: History, tallies: Tallies, recent: RecentFindings, replica: str) -> None:
        self._history = history
        self._tallies = tallies
        self._recent = recent
        self._replica = replica
        self._marks: dict[tuple[str, str | None], _Mark] = {}

    def due(self, stages: Sequence[Stage2], now_ns: int) -> list[Task]:
        least_ns = max(_SHORTEST_NS, _PER_JOB_NS * len(self._tallies.jobs))
        tasks, marks, self._marks = [], self._marks, {}
        for key, standing, figures, write in self._subjects(stages, now_ns, None):
            mark = marks.get(key) or _Mark(now_ns, 0, None, None)
            period_ns = min(max(least_ns, (now_ns - mark.first_ns) // 10), _LONGEST_NS)
            if standing != mark.standing or (figures != mark.figures and abs(now_ns - mark.written_ns) >= period_ns):
                mark = _Mark(mark.first_ns, now_ns, standing, figures)
                tasks.append((key[0], write))
            self._marks[key] = mark
        return tasks

    def changed(self, stages: Sequence[Stage2], now_ns: int, only: str | None, rest_ns: int) -> Iterator[Task]:
        """Whatever has changed of one job, or of all, unless it was written within `rest_ns`."""
        for key, standing, figures, write in self._subjects(stages, now_ns, only):
            mark = self._marks.get(key) or _Mark(now_ns, 0, None, None)
            if (standing, figures) != (mark.standing, mark.figures) and abs(now_ns - mark.written_ns) >= rest_ns:
                self._marks[key] = _Mark(mark.first_ns, now_ns, standing, figures)
                yield key[0], write

    def retired(self, stage: Stage2, now_ns: int) -> Iterator[Task]:
        """Behind a backlog, an attempt's whole life can pass between two calls of `due`."""
        for findings, shown in stage.take_retired():
            yield findings.job.name, partial(self._write, stage, findings, shown, now_ns)

    def _subjects(
        self, stages: Sequence[Stage2], now_ns: int, only: str | None
    ) -> Iterator[tuple[tuple[str, str | None], object, object, Callable[[], None]]]:
        """Each attempt and each tally, with values that change when its standing or its figures do."""
        for stage in stages:
            listed = {id(job) for jobs in stage.attempts() for job in jobs}
            for key, job in stage.jobs.items():
                if job.members and only in (None, job.name):
                    shown, findings = id(job) in listed, stage.findings_of(job)
                    standing = (
                        job.created_ns,
                        shown,
                        state_of(job),
                        job.ended,
                        job.life.restart_ns,
                        len(findings.open),
                    )
                    figures = (job.heard_ns if job.ended else job.clock_ns, job.ledger.closed, len(job.members))
                    yield key, standing, shown and figures, partial(self._write, stage, findings, shown, now_ns)
        for name, tally in self._tallies.jobs.items():
            if only in (None, name):
                yield (
                    (name, None),
                    True,
                    (tally.frames, *tally.matches, tally.uncompared.total()),
                    partial(self._share, name, tally, now_ns),
                )

    def _write(self, stage: Stage2, findings: Findings, shown: bool, now_ns: int) -> None:
        job, history = findings.job, self._history
        if not shown:
            for kind in (Attempt, Course, HeatGrid):
                history.withdraw(key_for(kind, job.name, handle_of(job.attempt, job.created_ns)))
            return
        runs = not (job.ended or job.life.outcome or job.life.joining)
        attempt = Attempt(
            **{name: value for name, value in asdict(row_of(job)).items() if name != "stale"},
            clock_ns=job.clock_ns,
            created_ns=job.created_ns,
            reporting=ranks_reporting(job, stage.watermarks) if runs else None,
            step_ns=sum(recent_step_ns(job).values()) or None,
            step_change=step_change(job),
            nodes=sorted({member.node for member in job.members.values() if member.node})[:_MAX_NODES],
            has_compared=job.life.has_compared,
        )
        history.post(attempt, now_ns)
        course = Course(
            job=job.name,
            clock_ns=job.clock_ns,
            attempt=job.attempt,
            created_ns=job.created_ns,
            stretches=job.life.series.stretches,
            ranks=runs_of(job.members)[:_MAX_RUNS],
            notes=notes_on(job, findings.detectors),
        )
        history.post(course, now_ns)
        tally = self._tallies.jobs.get(job.name)
        if tally and (heat := tally.heats.get(job.attempt)):
            culprits = self._recent.culprits(job.name, job.attempt)
            history.post(heat_grid(job, heat, culprits, attempt.step_ns or 0), now_ns)

    def _share(self, name: str, tally: JobTally, now_ns: int) -> None:
        self._history.post(share_of(name, tally, self._replica, now_ns), now_ns)
