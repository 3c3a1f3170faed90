"""A job's counts, mean step, bandwidths and operators: one process's share of them, and the sum of several."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from heapq import nlargest

from msgspec import Struct

from launchtree.core.measure._histograms import SIZE_CLASSES
from launchtree.core.measure._tallies import JobTally
from launchtree.core.views._coverage import Compared, NotCompared, counts_of, coverage_of
from launchtree.wire._history import BandwidthSums, OperatorSums, Share, StepSums

_SHARED_OPERATORS, _SHOWN_OPERATORS = 32, 8
_NAME_LENGTH = 200


class StepMeans(Struct):
    model: str
    parts_ns: dict[str, int]
    """Mean time per step, for the parts that were reported."""


class Bandwidth(Struct):
    op: str
    size_class: str
    count: int
    bytes_per_second: int


class Figures(Struct):
    frames: int
    lost_frames: int
    events: int
    trees: int
    dropped: dict[str, int]
    steps: list[StepMeans]
    bandwidths: list[Bandwidth]
    operators: list[OperatorSums]
    """The costliest."""
    compared: Compared
    not_compared: list[NotCompared]


def share_of(job: str, tally: JobTally, replica: str, now_ns: int) -> Share:
    operators = (
        OperatorSums(name[:_NAME_LENGTH], phase, each.count, each.total_ns, each.device_ns)
        for table in tally.operators.values()
        for phase, names in table.items()
        for name, each in names.items()
        if each.total_ns or each.device_ns
    )
    return Share(
        job=job,
        clock_ns=now_ns,
        replica=replica,
        frames=tally.frames,
        lost_frames=tally.lost_frames,
        events=tally.events.total(),
        trees=tally.trees,
        dropped=dict(tally.dropped),
        steps=[
            StepSums(model, part, count, histogram.total)
            for model, parts in tally.step_parts.items()
            for part, histogram in parts.items()
            if (count := sum(histogram.counts))
        ],
        bandwidths=[
            BandwidthSums(op, size_class, count, collective.bus_bandwidth.total)
            for (op, size_class), collective in tally.collectives.items()
            if (count := sum(collective.bus_bandwidth.counts))
        ],
        operators=_costliest(operators, _SHARED_OPERATORS),
        coverage=counts_of(tally),
    )


def figures_of(shares: Sequence[Share]) -> Figures:
    trees = sum(share.trees for share in shares)
    counts = sum((Counter(share.coverage) for share in shares), Counter[str]())
    return Figures(
        sum(share.frames for share in shares),
        sum(share.lost_frames for share in shares),
        sum(share.events for share in shares),
        trees,
        dict(sum((Counter(share.dropped) for share in shares), Counter[str]())),
        _steps(sums for share in shares for sums in share.steps),
        _bandwidths(sums for share in shares for sums in share.bandwidths),
        _costliest((sums for share in shares for sums in share.operators), _SHOWN_OPERATORS),
        *coverage_of(shares[0].job if shares else "", trees, counts),
    )


def _steps(steps: Iterable[StepSums]) -> list[StepMeans]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    totals_ns: Counter[tuple[str, str]] = Counter()
    for sums in steps:
        counts[sums.model][sums.part] += sums.count
        totals_ns[sums.model, sums.part] += sums.total_ns
    found = []
    for model, parts in counts.items():
        if whole := max(parts["iteration"], parts["forward_backward"]):
            per = {part: whole if part in ("all_reduce", "get_next") else count for part, count in parts.items()}
            found.append(StepMeans(model, {part: totals_ns[model, part] // n for part, n in per.items() if n}))
    return found


def _bandwidths(bandwidths: Iterable[BandwidthSums]) -> list[Bandwidth]:
    counts: Counter[tuple[str, str]] = Counter()
    totals: Counter[tuple[str, str]] = Counter()
    for sums in bandwidths:
        counts[sums.op, sums.size_class] += sums.count
        totals[sums.op, sums.size_class] += sums.total
    return [
        Bandwidth(op, size_class, count, totals[op, size_class] // count)
        for op in sorted({op for op, _ in counts})
        for size_class in SIZE_CLASSES
        if (count := counts[op, size_class])
    ]


def _costliest(operators: Iterable[OperatorSums], most: int) -> list[OperatorSums]:
    summed: dict[tuple[str, str], OperatorSums] = {}
    for each in operators:
        sums = summed.setdefault((each.name, each.phase), OperatorSums(each.name, each.phase, 0, 0, 0))
        sums.count += each.count
        sums.total_ns += each.total_ns
        sums.device_ns += each.device_ns
    return nlargest(most, summed.values(), key=lambda sums: max(sums.total_ns, sums.device_ns))
