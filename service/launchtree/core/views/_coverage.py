"""How much of a job's communication was compared across ranks, why the rest was not, and how to record it better."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from launchtree.core.measure import _uncompared as reasons
from launchtree.core.measure._tallies import JobTally

_CALLS, _STEPS = "compared_calls", "compared_steps"
_WHY = {
    reasons.NO_TIMES: (
        "had no device times. A few are usual where a job or a profiler stops. If all lack them, look in the job's "
        "log for a CUPTI or ROCm error, and try another version of PyTorch"
    ),
    reasons.NO_GROUP: (
        "named no group, and could be of several. Record CPU activity too, with a recent PyTorch. Calls that bypass "
        "torch.distributed and a graph's replays never name one, so record an eager run through it"
    ),
    reasons.NO_NUMBER: (
        "had no known place in their group's order. Record CPU activity too, and whole steps, with a profiler schedule"
    ),
    reasons.POINT_TO_POINT: "went from one rank to another. Those count in their step, and are not matched one by one",
    reasons.ONE_RANK: "came from one rank only. Give the files of all ranks, of the same steps",
    reasons.NOT_REPORTED: (
        "were missing beside their peers'. Give the files of all ranks, and see that no profiler ran out of buffer"
    ),
    reasons.SHIFTED: (
        "had guessed numbers that did not line up with their peers'. Start the profiler in the same step on all "
        "ranks, after a warm-up step"
    ),
}


class Compared(Struct):
    calls: int = 0
    of: int = 0
    """All collective calls that were seen, or that a rank must have made beside its peers'."""
    steps: int = 0
    """A step can be compared as a whole although its calls cannot."""
    sure: bool = False
    """Nine in ten calls were compared, not counting sends and receives. Otherwise a late rank can have been missed."""

    def sentence(self) -> str:
        if not (self.calls or self.steps):
            seen = f"none of {self.of:,} collective calls" if self.of else "no collective call was seen"
            return f"Nothing was compared across ranks ({seen}), so this is no all-clear."
        steps = f", and {self.steps:,} whole step{'s' * (self.steps > 1)}" * bool(self.steps)
        doubt = "" if self.sure else " That is too little for an all-clear."
        return f"Compared across ranks: {self.calls:,} of {self.of:,} collective calls{steps}.{doubt}"


class NotCompared(Struct):
    reason: str
    calls: int
    job: str
    why: str
    """A sentence, with what to do."""


def coverage_of(job: str, trees: int, counts: Mapping[str, int]) -> tuple[Compared, list[NotCompared]]:
    """`counts` are those of `counts_of`, or the sum of several replicas'."""
    lacking = {reason: count for reason, count in counts.items() if reason not in (_CALLS, _STEPS)}
    # A call without times is also missing from its collective.
    unseen = max(0, lacking.pop(reasons.NOT_REPORTED, 0) - lacking.get(reasons.NO_TIMES, 0))
    # Calls that turn out to be shifted may have been counted as compared, and their steps with them.
    calls = max(0, min(counts.get(_CALLS, 0), trees - sum(lacking.values())))
    steps = 0 if lacking.get(reasons.SHIFTED) else counts.get(_STEPS, 0)
    matchable = trees + unseen - lacking.get(reasons.POINT_TO_POINT, 0)
    rows = [
        NotCompared(reason, count, job, f"{count:,} of its calls {_WHY.get(reason, 'could not be compared')}.")
        for reason, count in sorted((lacking | {reasons.NOT_REPORTED: unseen}).items(), key=lambda item: -item[1])
        if count
    ]
    return Compared(calls, trees + unseen, steps, bool(calls or steps) and calls >= 0.9 * matchable), rows


def counts_of(tally: JobTally) -> dict[str, int]:
    counts = {_CALLS: tally.compared_calls, _STEPS: tally.compared_steps, reasons.NOT_REPORTED: tally.missing_calls}
    return counts | tally.uncompared


def total_of(amounts: Sequence[Compared]) -> Compared:
    calls, of, steps = (sum(getattr(each, name) for each in amounts) for name in ("calls", "of", "steps"))
    return Compared(calls, of, steps, bool(amounts) and all(each.sure for each in amounts))
