"""A mismatch: ranks disagree on a collective's operation, type or size."""

from typing import ClassVar

from launchtree.core.compare._job import GroupKey
from launchtree.core.compare._observations import Agreed, Disagreed, GroupEnded, Observation
from launchtree.core.detect._detector import Case, Detector, Verdict, Verdicts, without
from launchtree.core.detect._evidence import caveats, described, evidence_of, named, step_of
from launchtree.core.detect._stacks import place_of, stacks_of
from launchtree.wire._dumps import call_note

_AGREEMENTS = 100
"""After this many collectives without a dispute, a mismatch is over."""


def subject_of(key: GroupKey) -> str:
    """Agreement among a group's eager calls says nothing of its captured ones, so each has a finding of its own."""
    name, captured = key
    return f"{name} (captured)" if captured else name


class Mismatch(Detector):
    kind = "mismatch"
    reads = (Disagreed, Agreed, GroupEnded)
    shows = "unlike"
    may_be_machine = False
    advice: ClassVar = {
        None: "Look for a branch that only some ranks take, a last batch of another size, or unused parameters."
    }
    cases = (Case("Look for a cast, an autocast or a precision setting that only some ranks have.", cause="dtype"),)

    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        if type(observation) is Agreed:
            if held and observation.group.agreed >= _AGREEMENTS:
                return without(held, subject_of(observation.group.key))
        elif type(observation) is GroupEnded:
            return without(held, subject_of(observation.group.key))
        elif type(observation) is Disagreed and (subject := subject_of(observation.group.key)) not in held:
            return {**held, subject: self._verdict(observation)}
        return held

    def _verdict(self, dispute: Disagreed) -> Verdict:
        job, group, calls = self.job, dispute.group, dispute.calls

        def standing(ranks: list[int]) -> tuple[int, bool]:
            # In a tie, the side that does what the group has done before is right.
            call = calls[ranks[0]]
            return len(ranks), (call.op, call.bytes) in group.counts and call.dtype in group.dtypes

        right, runner_up, *_ = sides = sorted(dispute.sides, key=standing, reverse=True)
        culprits = [rank for side in sides[1:] for rank in side] if standing(right) > standing(runner_up) else []
        size = job.size_of(group)
        evidence = evidence_of(job, calls, size, culprits or runner_up)
        evidence.op, evidence.bytes = calls[right[0]].op, calls[right[0]].bytes
        for part in evidence.parts:
            part.state = described(calls[part.rank])
        summary = (
            f"{named(job, runner_up)} called {described(calls[runner_up[0]])} as collective {dispute.number[1]} of "
            f"group {group.name}, where {named(job, right)} called {described(calls[right[0]])}"
            f"{caveats(job, len(calls), size)}"
        )
        # Only a dump says which call its stack is of.
        note = call_note(group.name, dispute.number[1])
        placed = {rank for rank in calls if rank in job.members and job.members[rank].note == note}
        stacks = stacks_of(job, placed.intersection(culprits or runner_up), placed)
        if place := place_of(stacks, culprits or runner_up):
            summary += f"; rank {stacks[0].ranks[0]} called it at {place}"
        return Verdict(
            onset=dispute.number,
            about=group.name,
            ranks=culprits,
            evidence=evidence,
            step=min((c.step for c in calls.values() if c.step is not None), default=step_of(job, calls)),
            summary=summary,
            stacks=stacks,
            cause=dispute.field,
            critical=True,
        )
