"""Counts finished trees into their job's histograms."""

from launchtree.core.join._records import Finished
from launchtree.core.join._trees import UNDESCRIBED
from launchtree.core.measure._tallies import JobTally
from launchtree.core.measure._uncompared import NO_TIMES, unmatchable
from launchtree.wire._collectives import POINT_TO_POINT


def count_collectives(runs: list[Finished], delays: list[int | None], tally: JobTally, *, timed: bool) -> None:
    tally.trees += len(runs)
    for at, finished in enumerate(runs):
        tree, span = finished.tree, finished.span
        info, launch = tree.info or UNDESCRIBED, tree.launch
        collective = tally.by_size.get((info.op, info.bytes)) or tally.collective(info.op, info.bytes)
        collective.count += 1
        collective.bytes += info.bytes or 0
        collective.tasks.add(len(tree.tasks))
        if finished.run == 1 and not launch.synthetic:
            collective.launch.add(launch.end_ns - launch.begin_ns)
        if span is None:
            if timed:
                tally.drop("unfinished_tree")
                tally.uncompared[NO_TIMES] += 1
            continue
        if info.seq is None or info.group is None or info.peer is not None or info.op in POINT_TO_POINT:
            tally.uncompared[unmatchable(info)] += 1
        collective.device.add(span.end_ns - span.begin_ns)
        if (delay_ns := delays[at]) is not None:
            collective.queue.add(delay_ns)


def queue_delays(runs: list[Finished]) -> list[int | None]:
    """From queueing the first task to the device's start. A replay has none, and nor has an invented launch."""
    delays: list[int | None] = []
    for finished in runs:
        tree, span = finished.tree, finished.span
        if span is None or tree.captured or (tree.launch.synthetic and tree.communications[0].span.synthetic):
            delays.append(None)
        else:
            delay_ns = span.begin_ns - tree.tasks[0].task.time_ns
            delays.append(delay_ns if delay_ns > 0 else 0)
    return delays
