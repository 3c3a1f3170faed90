"""The geometry of a job's step time: its attempts side by side, along their steps. Places are shares of the width."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from math import ceil, floor, log10
from typing import NamedTuple

from launchtree.core.compare._table import PARTS
from launchtree.core.views._job_life import AttemptLife
from launchtree.wire._findings import Finding
from launchtree.wire._history import Stretch

STACKED = ("work", "transfer", "input", "gc", "wait")
"""From the bottom, so that what is lost lies on top."""
_MOST_COLUMNS = 192
_MOST_LANES = 4
_GAP = 0.006
_LEAST_MARK = 0.012


class Column(NamedTuple):
    left: float
    width: float
    stretch: Stretch
    parts_ns: dict[str, float]
    """Of its mean ordinary step."""


class Span(NamedTuple):
    left: float
    width: float
    attempt: AttemptLife
    columns: list[Column]


class Mark(NamedTuple):
    left: float
    width: float
    lane: int
    finding: Finding


class StepChart(NamedTuple):
    spans: list[Span]
    paths: dict[str, str]
    """By part, in a box of 1,000 by 100."""
    top_ns: float
    is_cut: bool
    marks: list[Mark]
    lanes: int
    pauses: list[str]


def step_chart(attempts: Sequence[AttemptLife], findings: Sequence[Finding]) -> StepChart | None:
    spans = _spans(attempts)
    columns = [column for span in spans for column in span.columns]
    totals_ns = sorted(total_ns for column in columns if (total_ns := sum(column.parts_ns.values())) > 0)
    if not totals_ns:
        return None
    # One step that warms up must not flatten all the others.
    top_ns = _round_up(min(totals_ns[-1], 3 * totals_ns[(len(totals_ns) - 1) * 95 // 100]))
    paths: defaultdict[str, str] = defaultdict(str)
    for column in columns:
        y = 100.0
        for part, part_ns in column.parts_ns.items():
            if (height := min(y, 100 * part_ns / top_ns)) > 0:
                x, width, y = 1000 * column.left, 1000 * column.width, y - height
                paths[part] += f"M{x:.2f} {y:.2f}h{width:.2f}v{height:.2f}H{x:.2f}z"
    marks = _marks({id: span for span in spans for id in span.attempt.findings}, findings)
    pauses = sorted({cause for column in columns for cause in column.stretch.pauses_ns})
    lanes = max((mark.lane + 1 for mark in marks), default=0)
    return StepChart(spans, paths, top_ns, totals_ns[-1] > top_ns, marks, lanes, pauses)


def _spans(attempts: Sequence[AttemptLife]) -> list[Span]:
    """Even an attempt without a step can be seen."""
    counts = [sum(stretch.steps for stretch in attempt.stretches) for attempt in attempts]
    weights = [max(count, sum(counts) / max(20, 4 * len(counts)), 1) for count in counts]
    room, left, spans = 1 - _GAP * (len(attempts) - 1), 0.0, []
    for attempt, count, weight in zip(attempts, counts, weights, strict=True):
        width, stretches = room * weight / sum(weights), attempt.stretches
        together, at, columns = max(1, ceil(len(stretches) / (_MOST_COLUMNS * width))), left, []
        for start in range(0, len(stretches), together):
            stretch = reduce(Stretch.joined, stretches[start : start + together])
            sums_ns = dict(zip(PARTS, stretch.parts_ns, strict=False))
            parts_ns = {part: sums_ns[part] / stretch.ordinary for part in STACKED if stretch.ordinary}
            columns.append(Column(at, width * stretch.steps / count, stretch, parts_ns))
            at += columns[-1].width
        spans.append(Span(left, width, attempt, columns))
        left += width + _GAP
    return spans


def _marks(spans: dict[str, Span], findings: Sequence[Finding]) -> list[Mark]:
    """`spans` are by finding. Those that come first get a lane first."""
    marks: list[Mark] = []
    for finding in findings:
        if (span := spans.get(finding.id)) is None:
            continue
        left = _at_time(span, finding.opened_ns) if finding.step is None else _at_step(span, finding.step)
        right = _at_time(span, finding.updated_ns) if finding.resolution == "recovered" else span.left + span.width
        left = min(left, span.left + span.width - min(_LEAST_MARK, span.width))
        width = max(right - left, _LEAST_MARK)
        taken = {mark.lane for mark in marks if mark.left < left + width and left < mark.left + mark.width}
        if free := set(range(_MOST_LANES)) - taken:
            marks.append(Mark(left, width, min(free), finding))
    return marks


def _at_step(span: Span, step: int) -> float:
    for left, width, stretch, _ in span.columns:
        if step < stretch.first + stretch.steps:
            return left + width * max(0, step - stretch.first) / stretch.steps
    return span.left + span.width


def _at_time(span: Span, time_ns: int) -> float:
    return next((column.left for column in span.columns if column.stretch.at_ns >= time_ns), span.left + span.width)


def _round_up(value: float) -> float:
    power = 10.0 ** floor(log10(value))
    return next(step * power for step in (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10, 12) if step * power >= value)
