"""An attempt's steps over its whole life, thinned: whenever there are too many stretches, neighbours are merged."""

from collections.abc import Sequence

from launchtree.core.compare._job import Job
from launchtree.core.compare._table import PARTS
from launchtree.wire._history import Stretch

MAX_STRETCHES = 96
_RECENT_STEPS = 16
_UNNAMED = "pause"
_TOUCHED = 1.1
"""A step that is no longer than so many usual ones only had the edge of a phase in it."""


def add_ordinary(job: Job, number: int, parts_ns: Sequence[float]) -> None:
    series, stretch = job.life.series, add_step(job, number)
    series.recent_ns = [*series.recent_ns[1 - _RECENT_STEPS :], list(parts_ns)]
    stretch.ordinary += 1
    stretch.parts_ns = [total_ns + round(part_ns) for total_ns, part_ns in zip(stretch.parts_ns, parts_ns, strict=True)]


def add_paused(job: Job, number: int, length_ns: float, usual_ns: float, cause: str | None) -> None:
    """A step does not say which phase it had. It is the one that has grown most since the last such step."""
    series, phases_ns, pauses_ns = job.life.series, job.life.phases_ns, add_step(job, number).pauses_ns
    if length_ns <= _TOUCHED * usual_ns:
        return
    if cause is None:
        cause = max(phases_ns, key=lambda phase: phases_ns[phase] - series.phases_ns.get(phase, 0), default=_UNNAMED)
    series.phases_ns = dict(phases_ns)
    pauses_ns[cause] = pauses_ns.get(cause, 0) + round(length_ns - usual_ns)


def add_step(job: Job, number: int) -> Stretch:
    series = job.life.series
    if not series.stretches or series.stretches[-1].steps >= series.stride:
        if len(series.stretches) >= MAX_STRETCHES:
            series.stretches = list(map(Stretch.joined, series.stretches[::2], series.stretches[1::2]))
            series.stride *= 2
        series.stretches.append(Stretch(number, 0, 0, 0, [0] * len(PARTS)))
    stretch = series.stretches[-1]
    stretch.steps, stretch.at_ns = stretch.steps + 1, job.clock_ns
    return stretch
