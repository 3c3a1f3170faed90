"""What a finished run of a tree amounts to: its device span, its figures and its published form."""

from launchtree.core._records import OpenTree
from launchtree.core._tallies import JobTally
from launchtree.wire._events import Execution, OpInfo
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree, TreeCommunication, TreeTask

Span = tuple[int, int]
_UNDESCRIBED = OpInfo(0, 0, None)


def device_span(tree: OpenTree, run: int, executions: list[Execution | None]) -> Span | None:
    """From the earliest begin to the latest end of the master tasks; None unless every task has run."""
    if len(executions) == 1:
        only = executions[0]
        return None if only is None else (only.begin_ns, only.end_ns)
    masters, slaves = [], []
    for queued, execution in zip(tree.tasks, executions, strict=True):
        if run > 1 and queued.task.aging:
            continue
        if execution is None:
            return None
        if queued.task.master:
            masters.append(execution)
        else:
            slaves.append(execution)
    ran = masters or slaves
    return min(execution.begin_ns for execution in ran), max(execution.end_ns for execution in ran)


def measure(tree: OpenTree, run: int, span: Span | None, tally: JobTally) -> int | None:
    """Returns the time from queueing the first task to the device's start, which a replay does not have."""
    info, launch = tree.info or _UNDESCRIBED, tree.launch
    collective = tally.by_size.get((info.op, info.bytes)) or tally.collective(info.op, info.bytes)
    tally.trees += 1
    collective.count += 1
    collective.bytes += info.bytes or 0
    collective.tasks.add(len(tree.tasks))
    if run == 1 and not launch.synthetic:
        collective.launch.add(launch.end_ns - launch.begin_ns)
    if span is None:
        tally.drop("unfinished_tree")
        return None
    collective.device.add(span[1] - span[0])
    if tree.captured or (launch.synthetic and tree.communications[0].span.synthetic):
        return None
    delay_ns = span[0] - tree.tasks[0].task.time_ns
    collective.queue.add(delay_ns := delay_ns if delay_ns > 0 else 0)
    return delay_ns


def published(header: Frame, tree: OpenTree, run: int, executions: list[Execution | None], span: Span | None) -> Tree:
    info, launch = tree.info or _UNDESCRIBED, tree.launch
    ran = iter(executions)
    communications = []
    for claimed in tree.communications:
        host = claimed.span
        invented = host.synthetic and launch.synthetic
        tasks = []
        for queued in claimed.tasks:
            task, execution = queued.task, next(ran)
            begin_ns, end_ns = (execution.begin_ns, execution.end_ns) if execution else (None, None)
            time_ns = None if invented else task.time_ns
            tasks.append(
                TreeTask(task.device, task.stream, task.task, task.name, task.master, time_ns, begin_ns, end_ns)
            )
        begin_ns, end_ns = (None, None) if host.synthetic else (host.begin_ns, host.end_ns)
        communications.append(TreeCommunication(host.name, begin_ns, end_ns, tasks))
    launch_id = (launch.thread << 32) + tree.number
    return Tree(  # by position, which is much quicker than by name
        f"{header.source}:{launch_id}:{run}",
        header.job,
        header.attempt,
        header.rank,
        launch.thread,
        launch_id,
        run,
        launch.name,
        info.op,
        info.group,
        info.group_size,
        info.seq,
        info.bytes,
        info.dtype,
        info.peer,
        info.algorithm,
        None if launch.synthetic else launch.begin_ns,
        None if launch.synthetic else launch.end_ns,
        span[0] if span else None,
        span[1] if span else None,
        communications,
        tree.operator,
    )
