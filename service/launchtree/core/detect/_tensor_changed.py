"""A watched tensor changed when nothing was meant to write to it. Stage 1 has seen the change, and says where.

A write is over once it has not been repeated for a while. A NaN lasts until a snapshot shows that it has gone.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from launchtree.core._limits import SECOND_NS
from launchtree.core.compare._observations import Heard, Observation, Reported, TimePassed
from launchtree.core.detect._detector import Case, Detector, Verdict, Verdicts
from launchtree.core.detect._evidence import named
from launchtree.wire._summaries import NON_FINITE, Summary

_QUIET_NS = 600 * SECOND_NS
_FINITE_AGAIN = " It is finite again."


@dataclass
class TensorChanged(Detector):
    kind = "tensor_changed"
    reads = (Reported, Heard, TimePassed)
    advice: ClassVar = {None: "Check whether the write was meant; if not, distrust checkpoints from after it."}
    cases = (
        Case(
            "Check that operator's inputs, the learning rate and the loss scale. Go back to a checkpoint from before.",
            cause=NON_FINITE,
        ),
    )

    changed_ns: dict[str, int] = field(default_factory=dict)
    """By subject, when it last changed or was seen with a NaN."""
    finite_again: set[str] = field(default_factory=set)
    """The subjects whose NaN has been seen to be gone."""

    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        if type(observation) is Reported:
            summary = observation.summary
            verdicts = self._add_changes(summary, held) if summary.changes else held
            return self._note_finite(summary, verdicts) if verdicts and summary.finite else verdicts
        if self.changed_ns and type(observation) is TimePassed:
            self.changed_ns = {s: ns for s, ns in self.changed_ns.items() if s in held and self._holds(s, held[s])}
            self.finite_again.intersection_update(self.changed_ns)
            return {subject: held[subject] for subject in self.changed_ns}
        return held

    def save(self) -> bytes:
        return msgspec.msgpack.encode(sorted(self.finite_again)) if self.finite_again else b""

    def restore(self, data: bytes) -> None:
        self.finite_again = msgspec.msgpack.decode(data, type=set[str])

    def _holds(self, subject: str, verdict: Verdict) -> bool:
        is_non_finite = verdict.cause == NON_FINITE and subject not in self.finite_again
        return is_non_finite or self.job.clock_ns - self.changed_ns[subject] < _QUIET_NS

    def _note_finite(self, summary: Summary, held: Verdicts) -> Verdicts:
        for tensor, finite in summary.finite.items():
            if (subject := _subject(summary.rank, NON_FINITE, tensor)) not in held:
                continue
            if finite:
                self.finite_again.add(subject)
            else:
                self.finite_again.discard(subject)
                self.changed_ns[subject] = self.job.clock_ns
            sentence = held[subject].summary.removesuffix(_FINITE_AGAIN) + _FINITE_AGAIN * finite
            if sentence != held[subject].summary:
                held = {**held, subject: replace(held[subject], summary=sentence)}
        return held

    def _add_changes(self, summary: Summary, held: Verdicts) -> Verdicts:
        """The first change names the operator. Repeats only keep its finding open."""
        verdicts, rank = dict(held), summary.rank
        self.changed_ns = {subject: self.changed_ns[subject] for subject in held}
        self.finite_again.intersection_update(held)
        for change in summary.changes:
            subject = _subject(rank, change.cause, change.tensor)
            self.changed_ns[subject] = self.job.clock_ns
            if subject not in verdicts:
                sentence = f"{named(self.job, [rank])}: {change.text}"
                onset = (change.operator, change.call)
                verdicts[subject] = Verdict(onset=onset, ranks=[rank], summary=sentence, cause=change.cause)
        return verdicts


def _subject(rank: int, cause: str, tensor: str) -> str:
    return f"{rank}:{cause}:{tensor}"
