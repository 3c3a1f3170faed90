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


def queue_delay_ns(tree: OpenTree, span: Span) -> int | None:
    """From queueing the first task to the device's start. A replay was not queued by its launch, so it has none."""
    if tree.captured or (tree.launch.synthetic and tree.communications[0].span.synthetic):
        return None
    return max(0, span[0] - tree.tasks[0].task.time_ns)


def measure(tree: OpenTree, run: int, span: Span | None, tally: JobTally) -> None:
    info, launch = tree.info or _UNDESCRIBED, tree.launch
    collective = tally.collective(info.op, info.bytes)
    tally.trees += 1
    collective.count += 1
    collective.bytes += info.bytes or 0
    collective.tasks.add(len(tree.tasks))
    if run == 1 and not launch.synthetic:
        collective.launch.add(launch.end_ns - launch.begin_ns)
    if span is None:
        tally.drop("unfinished_tree")
        return
    collective.device.add(span[1] - span[0])
    if (delay_ns := queue_delay_ns(tree, span)) is not None:
        collective.queue.add(delay_ns)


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
    return Tree(
        id=f"{header.source}:{launch_id}:{run}",
        job=header.job,
        attempt=header.attempt,
        rank=header.rank,
        thread=launch.thread,
        launch_id=launch_id,
        run=run,
        name=launch.name,
        op=info.op,
        group=info.group,
        group_size=info.group_size,
        seq=info.seq,
        bytes=info.bytes,
        dtype=info.dtype,
        peer=info.peer,
        algorithm=info.algorithm,
        begin_ns=None if launch.synthetic else launch.begin_ns,
        end_ns=None if launch.synthetic else launch.end_ns,
        device_begin_ns=span[0] if span else None,
        device_end_ns=span[1] if span else None,
        communications=communications,
        operator=tree.operator,
    )
