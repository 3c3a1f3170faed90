"""Which line of each of a finding's stacks to look at."""

from launchtree.core.detect._stacks import own_line
from launchtree.wire._endings import Stack
from launchtree.wire._findings import Finding


def stack_marks(finding: Finding) -> list[tuple[int | None, int | None]]:
    """For each stack: the frame at which it leaves the other side's, and the one that the sentence names."""
    stacks, culprits = finding.stacks, set(finding.ranks)
    guilty = [not culprits.isdisjoint(stack.ranks) for stack in stacks]
    marks = []
    for at, stack in enumerate(stacks):
        others = [each for each, is_guilty in zip(stacks, guilty, strict=True) if is_guilty != guilty[at]]
        others = others or [each for each in stacks if each is not stack]
        named = None
        if (
            at == 0
            and stack.frames
            and f":{(line := own_line(stack.frames)).line} in {line.function}" in finding.summary
        ):
            named = len(stack.frames) - 1 - stack.frames[::-1].index(line)
        marks.append((_parting(stack.frames, others[0].frames) if others else None, named))
    return marks


def _parting(own: Stack, other: Stack) -> int | None:
    """Frames run from the outermost. A stack that only stops short of the other parts from it at its last."""
    if own == other or not own:
        return None
    return next(
        (at for at, (a, b) in enumerate(zip(own, other, strict=False)) if a != b), min(len(own) - 1, len(other))
    )
