"""How many steps a source has completed. It counts end tags as they come, where cutting a step can wait for more."""

from msgspec import Struct

from launchtree.wire._events import StepTag
from launchtree.wire._tags import ITERATION_END, MODEL_END, STEP_END

_ENDS = (MODEL_END, ITERATION_END, STEP_END)
_MAX_SKIPPED = 2**20


class StepCount(Struct, gc=False):
    completed: int | None = None
    """None until there has been a tag."""
    since_ns: int = 0
    last_end: StepTag | None = None
    """Only ends of its model and value count, so that a step with several counts once."""
    longest_ns: int = 0
    """Since it was last taken."""

    def add(self, tag: StepTag) -> bool:
        """Returns whether the tag ends a step."""
        if self.completed is None:
            self.completed, self.since_ns = 0, tag.time_ns
        last = self.last_end
        if tag.tag in _ENDS and (last is None or (tag.tag == last.tag and tag.model == last.model and tag != last)):
            steps = tag.iteration - last.iteration if last else 1  # more than one after a lost frame
            steps = steps if 0 < steps < _MAX_SKIPPED else 1
            self.completed += steps
            self.longest_ns = max(self.longest_ns, (tag.time_ns - self.since_ns) // steps)
            self.since_ns, self.last_end = tag.time_ns, tag
            return True
        return False

    def take_longest_ns(self) -> int:
        longest_ns, self.longest_ns = self.longest_ns, 0
        return longest_ns
