"""What a finished run of a tree amounts to: its time on the device, and its published form."""

from launchtree.core.join._records import Finished, OpenTree
from launchtree.wire._events import Execution, OpInfo
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree, TreeCommunication, TreeTask

UNDESCRIBED = OpInfo(0, 0, None)


def device_span(tree: OpenTree, run: int, executions: list[Execution | None]) -> Execution | None:
    """From the earliest begin to the latest end of the master tasks; None unless every task has run."""
    if len(executions) == 1:
        return executions[0]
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
    return Execution(0, 0, 0, min(execution.begin_ns for execution in ran), max(execution.end_ns for execution in ran))


def published(header: Frame, runs: list[Finished], first_seq: int) -> list[Tree]:
    """The frames before `first_seq` may have given trees of the same numbers, in another partition or a lost state."""
    trees, since = [], f"@{first_seq}" if first_seq else ""
    for finished in runs:
        tree, span = finished.tree, finished.span
        info, launch = tree.info or UNDESCRIBED, tree.launch
        communications, at = [], 0
        for claimed in tree.communications:
            host, tasks = claimed.span, []
            for queued in claimed.tasks:
                task, ran = queued.task, finished.executions[at]
                at += 1
                tasks.append(
                    TreeTask(
                        task.device,
                        task.stream,
                        task.task,
                        task.name,
                        task.master,
                        None if host.synthetic and launch.synthetic else task.time_ns,
                        None if ran is None else ran.begin_ns,
                        None if ran is None else ran.end_ns,
                    )
                )
            if host.synthetic:
                communications.append(TreeCommunication(host.name, None, None, tasks))
            else:
                communications.append(TreeCommunication(host.name, host.begin_ns, host.end_ns, tasks))
        launch_id = (launch.thread << 32) + tree.number
        trees.append(
            Tree(  # by position, which is much quicker than by name
                f"{header.source}:{launch_id}:{finished.run}{since}",
                header.job,
                header.attempt,
                header.rank,
                launch.thread,
                launch_id,
                finished.run,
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
                None if span is None else span.begin_ns,
                None if span is None else span.end_ns,
                communications,
                tree.operator,
            )
        )
    return trees
