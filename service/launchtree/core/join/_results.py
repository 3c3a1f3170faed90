"""What comes out of the join: trees to publish, and batches that say in order what happened.

Finished trees are taken many at a time, for one purpose after another, which is much quicker than every purpose for
each tree. A batch ends with its frame, or where order matters: before a step tag, and before a graph is launched or
amended.
"""

from copy import copy

from msgspec import Struct

from launchtree.core.join._records import Finished, OpenTree
from launchtree.core.join._trees import device_span, published
from launchtree.wire._events import Execution, Launch, StepTag
from launchtree.wire._frames import Frame
from launchtree.wire._trees import Tree

_MAX_HELD = 1024
_MAX_FINISHED = 1024
"""One event can end thousands of replays of a large graph."""


class Batch(Struct, gc=False):
    """To be read in the order of its fields."""

    marks: list[StepTag | Launch]
    """Step tags, and the launches of graphs."""
    launched: list[OpenTree]
    """A captured tree counts as launched at each whole replay."""
    overdue: list[OpenTree]
    """Trees that have waited a second for their tasks."""
    computed: list[Execution]
    finished: list[Finished]


class Results:
    def __init__(self, header: Frame, *, publishes: bool) -> None:
        self.has_operators = False
        """Whether the source reports operator spans, which are then worth waiting for."""
        self.age_ns = 0
        self.held: dict[OpenTree, tuple[Tree, int]] = {}
        """Trees that finished before the operator span around them was reported, and the source's age then."""
        self.publishes = publishes
        self._header = header
        self.first_seq = 0
        self._trees: list[Tree] = []
        self._batches: list[Batch] = []
        self._has_replays = False
        self._begin_batch()

    def add_mark(self, event: StepTag | Launch) -> None:
        if self.launched or self.finished:
            self.end_batch()
        self._marks.append(event)

    def finish(self, tree: OpenTree, run: int, executions: list[Execution | None]) -> None:
        span = device_span(tree, run, executions)
        if tree.captured:
            self._has_replays = True
            if span is not None:
                self.launched.append(tree)
        self.finished.append(Finished(tree, run, executions, span))
        if len(self.finished) >= _MAX_FINISHED:
            self.end_batch()

    def end_batch(self) -> None:
        if self.finished and self.publishes:
            self._publish()
        if self._has_replays:
            self._detach_replays()
        if self.finished or self.launched or self.computed or self._marks or self.overdue:
            self._batches.append(Batch(self._marks, self.launched, self.overdue, self.computed, self.finished))
            self._begin_batch()

    def release(self, trees: list[OpenTree]) -> None:
        """Those that are held have their operator now, or have waited long enough."""
        for tree in trees:
            if tree in self.held:
                output = self.held.pop(tree)[0]
                output.operator = tree.operator
                self._trees.append(output)

    def take(self) -> tuple[list[Tree], list[Batch]]:
        taken, self._trees, self._batches = (self._trees, self._batches), [], []
        return taken

    def _begin_batch(self) -> None:
        self._marks: list[StepTag | Launch] = []
        self.launched: list[OpenTree] = []
        self.overdue: list[OpenTree] = []
        self.computed: list[Execution] = []
        self.finished: list[Finished] = []

    def _publish(self) -> None:
        trees = published(self._header, self.finished, self.first_seq)
        if not self.has_operators:
            self._trees += trees
            return
        for run, output in zip(self.finished, trees, strict=True):
            tree = run.tree
            if tree.operator is None and not (tree.captured or tree.launch.synthetic) and len(self.held) < _MAX_HELD:
                self.held[tree] = (output, self.age_ns)
            else:
                self._trees.append(output)

    def _detach_replays(self) -> None:
        """A captured tree stays open and can be amended, so the batch gets it as it is now."""
        copies = {tree: copy(tree) for tree in {run.tree for run in self.finished if run.tree.captured}}
        self.launched = [copies.get(tree, tree) for tree in self.launched]
        for run in self.finished:
            run.tree, run.executions = copies.get(run.tree, run.tree), []
        self._has_replays = False
