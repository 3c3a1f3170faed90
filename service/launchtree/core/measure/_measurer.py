"""Takes what the join found in one source to all that measures it."""

from launchtree.core.join._results import Batch
from launchtree.core.measure._collectives import count_collectives, queue_delays
from launchtree.core.measure._operators import discount_launches
from launchtree.core.measure._steps import Steps
from launchtree.core.measure._summarising import Summariser
from launchtree.core.measure._tallies import JobTally
from launchtree.core.measure._tensors import Tensors
from launchtree.wire._events import Launch, Membership, Snapshot, StepTag


class Measurer:
    def __init__(self, rank: int) -> None:
        self.summariser = Summariser()
        self.steps = Steps()
        self.tensors = Tensors()
        self.beside_live = False
        """A live source has counted the same calls, so only what a recording adds to them counts."""
        self._rank = rank

    def add(self, batch: Batch, tally: JobTally, *, timed: bool) -> None:
        summariser = self.summariser
        for event in batch.others:
            if type(event) is StepTag:
                summariser.add_tag(event)
                for step in self.steps.add(event, tally):
                    tally.add_step(self._rank, step, beside_live=self.beside_live)
            elif type(event) is Snapshot:
                for change in self.tensors.add(event, tally):
                    tally.tensor_changes[change.cause] += 1
                    summariser.changes.append(change)
            elif type(event) is Membership:
                summariser.memberships.append(event)
            elif type(event) is Launch:
                summariser.add_graph_launch(event)
        for tree in batch.launched:
            summariser.note_launch(tree)
        if self.beside_live:
            discount_launches(batch.launched, tally.operators_of(self._rank))
        for tree in batch.overdue:
            summariser.note_overdue(tree)
        summariser.computed += batch.computed
        if runs := batch.finished:
            delays = queue_delays(runs)
            summariser.note_finished(runs, delays)
            if not self.beside_live:
                count_collectives(runs, delays, tally, timed=timed)

    def close(self, tally: JobTally) -> None:
        for step in self.steps.close(tally):
            tally.add_step(self._rank, step, beside_live=self.beside_live)
