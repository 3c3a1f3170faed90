"""Measures the events of one source that are no part of any tree: step tags, snapshots and memberships."""

from launchtree.core.measure._steps import Steps
from launchtree.core.measure._tallies import JobTally
from launchtree.core.measure._tensors import Tensors
from launchtree.wire._events import Event, Membership, Snapshot, StepTag
from launchtree.wire._summaries import TensorChange


class Measurer:
    def __init__(self, rank: int) -> None:
        self.steps = Steps()
        self.tensors = Tensors()
        self.beside_live = False
        """A live source has counted the same calls, so only what a recording adds to them counts."""
        self._rank = rank

    def add(self, events: list[Event], tally: JobTally) -> tuple[list[Membership], list[TensorChange]]:
        """Returns what stage 2 is told of them."""
        memberships, changes = [], []
        for event in events:
            if type(event) is StepTag:
                for step in self.steps.add(event, tally):
                    tally.add_step(self._rank, step, beside_live=self.beside_live)
            elif type(event) is Snapshot:
                for change in self.tensors.add(event, tally):
                    tally.tensor_changes[change.cause] += 1
                    changes.append(change)
            elif type(event) is Membership:
                memberships.append(event)
        return memberships, changes

    def close(self, tally: JobTally) -> None:
        for step in self.steps.close(tally):
            tally.add_step(self._rank, step, beside_live=self.beside_live)
