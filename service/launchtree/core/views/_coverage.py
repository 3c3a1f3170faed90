"""How much of a job's communication was compared across ranks, why the rest was not, and how to record it better."""

from collections.abc import Mapping

from msgspec import Struct

from launchtree.core.measure import _uncompared as reasons

_WHY = {
    reasons.NO_TIMES: (
        "had no device times. A few are usual where a job or a profiler stops. If all lack them, look in the job's "
        "log for a CUPTI or ROCm error, and try another version of PyTorch"
    ),
    reasons.NO_GROUP: (
        "named no group, and could be of several. Record CPU activity too, with a recent PyTorch. Calls that bypass "
        "torch.distributed never name one, so mark the steps with the profiler's step()"
    ),
    reasons.NO_NUMBER: (
        "had no known place in their group's order. Record CPU activity too, and whole steps, with a profiler schedule"
    ),
    reasons.POINT_TO_POINT: "went from one rank to another. Those count in their step, and are not matched one by one",
    reasons.ONE_RANK: "came from one rank only. Give the files of all ranks, of the same steps",
    reasons.SHIFTED: (
        "had guessed numbers that did not line up with their peers'. Start the profiler in the same step on all "
        "ranks, after a warm-up step"
    ),
}


class Compared(Struct):
    calls: int = 0
    of: int = 0
    """All collective calls that were seen, on all ranks."""
    steps: int = 0
    """A step can be compared as a whole although its calls cannot."""

    @property
    def is_nothing(self) -> bool:
        return not (self.calls or self.steps)

    @property
    def is_most(self) -> bool:
        return bool(self.steps) or 2 * self.calls > self.of

    def __add__(self, other: "Compared") -> "Compared":
        return Compared(self.calls + other.calls, self.of + other.of, self.steps + other.steps)

    def sentence(self) -> str:
        if self.is_nothing:
            seen = f"none of {self.of:,} collective calls" if self.of else "no collective call was seen"
            return f"Nothing was compared across ranks ({seen}), so this is no all-clear."
        steps = f", and {self.steps:,} whole step{'s' * (self.steps > 1)}" * bool(self.steps)
        return f"Compared across ranks: {min(self.calls, self.of):,} of {self.of:,} collective calls{steps}."


class NotCompared(Struct):
    reason: str
    calls: int
    job: str
    why: str
    """A sentence, with what to do."""


def compared_of(trees: int, calls: int, steps: int, uncompared: Mapping[str, int]) -> Compared:
    """Calls that turn out to be shifted may have been counted as compared, and their steps with them."""
    is_shifted = bool(uncompared.get(reasons.SHIFTED))
    return Compared(max(0, min(calls, trees - sum(uncompared.values()))), trees, 0 if is_shifted else steps)


def not_compared_of(job: str, uncompared: Mapping[str, int]) -> list[NotCompared]:
    return [
        NotCompared(reason, calls, job, f"{calls:,} of its calls {_WHY.get(reason, 'could not be compared')}.")
        for reason, calls in sorted(uncompared.items(), key=lambda item: (-item[1], item[0]))
        if calls
    ]
