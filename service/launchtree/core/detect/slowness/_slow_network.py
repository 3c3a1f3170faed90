"""A slow network: a group's transfer time rose against its own history for the same operations and sizes.

Eager and captured collectives each have their own history. They use the same links, so the group has one finding,
which holds while either is slow. It costs what the ledger's transfer has grown by, since compute hides the rest.
"""

from dataclasses import dataclass, field
from statistics import median_low
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from launchtree.core._limits import MAX_FINDINGS, MAX_SIGNATURES
from launchtree.core._words import duration, size
from launchtree.core.compare._job import Group, GroupKey, Number, Signature
from launchtree.core.compare._observations import GroupEnded, JobEnded, Observation, StepEnded
from launchtree.core.compare.ledger._losses import transfer_ns
from launchtree.core.detect._detector import Detector, Verdict, Verdicts, without
from launchtree.core.detect._evidence import evidence_of, named, nodes_of
from launchtree.core.detect._thresholds import STRAGGLER_SHARE, Threshold
from launchtree.core.detect.slowness._cost import remedy, share

FACTOR = Threshold(
    "slow_network_factor", 1.5, "Transfers this many times slower than before are a slow network.", least=1, most=1000
)
_HISTORY = 32
_LEAST_HISTORY = 4
_STEPS = 5
"""In a row, to open and to resolve."""
_LEAST_LOST_NS, _LEAST_LOST_IN_LEDGER_NS = 10**7, 2 * 10**8
_UNSEEN_STEPS = 100
"""A group's eager calls are over once its captured ones have taken this many steps without them, and the reverse."""


class Transfers(Struct, gc=False):
    """A group's usual transfer times, and how long they have been exceeded."""

    baselines: dict[Signature, list[int]] = {}
    since: Number = (0, 0)
    slow_steps: int = 0
    lost_ns: int = 0
    normal_steps: int = 0
    """Since the last slow one."""
    unseen_steps: int = 0
    """Those of the group's other kind of call, since the last of its own."""
    since_step: int | None = None
    span_ns: int = 0
    """Of the slow steps."""
    usual_transfer_ns: float | None = None
    """The ledger's transfer time in a step before them, if it has any."""

    @property
    def are_slow(self) -> bool:
        least_ns = _LEAST_LOST_NS if self.usual_transfer_ns is None else _LEAST_LOST_IN_LEDGER_NS
        return self.slow_steps >= _STEPS and self.lost_ns >= least_ns


@dataclass
class SlowNetwork(Detector):
    kind = "slow_network"
    reads = (StepEnded, GroupEnded, JobEnded)
    thresholds = (FACTOR, STRAGGLER_SHARE)
    advice: ClassVar = {None: "Check the links' error counters, and for other traffic."}

    groups: dict[GroupKey, Transfers] = field(default_factory=dict)

    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        match observation:
            case StepEnded() if observation.step.transfers:
                return self._judge_step(observation, held)
            case GroupEnded(group):
                self.groups.pop(group.key, None)
                return self._without_recovered(group, held)
            case JobEnded():
                for transfers in self.groups.values():
                    transfers.baselines = {}
        return held

    def _judge_step(self, ended: StepEnded, held: Verdicts) -> Verdicts:
        group, measured = ended.group, ended.step.transfers
        transfers = self.groups.get(group.key) or self.groups.setdefault(group.key, Transfers())
        baselines, transfers.unseen_steps = transfers.baselines, 0
        if twin := self.groups.get((group.name, not group.captured)):
            twin.unseen_steps += 1
            if twin.unseen_steps >= _UNSEEN_STEPS:
                twin.slow_steps = twin.lost_ns = twin.normal_steps = 0
        took_ns = usual_ns = high_ns = 0
        for signature, (count, total_ns) in measured.items():
            history = sorted(baselines.get(signature, ()))
            if len(history) >= _LEAST_HISTORY:
                took_ns += total_ns
                usual_ns += count * history[(len(history) - 1) // 2]
                high_ns += count * history[(len(history) - 1) * 9 // 10]
        # A rise that costs next to nothing, or that stays within the group's own jitter, is none.
        has_risen = usual_ns and took_ns > max(FACTOR.value(self.chosen) * usual_ns, 2 * high_ns - usual_ns)
        if has_risen and took_ns > usual_ns + STRAGGLER_SHARE.value(self.chosen) * ended.span_ns / 2:
            # A step with a phase in it has no span, and is no recovery either.
            return self._note_slow(ended, transfers, took_ns, usual_ns, held) if ended.span_ns else held
        reported = transfers.are_slow and group.name in held
        for signature, (count, total_ns) in measured.items():
            if signature not in baselines and len(baselines) >= MAX_SIGNATURES:
                del baselines[next(iter(baselines))]
            if not reported or len(baselines.get(signature, ())) < _LEAST_HISTORY:
                history = baselines.setdefault(signature, [])
                history.append(total_ns // count)
                del history[:-_HISTORY]
        if usual_ns:
            transfers.normal_steps += 1
            if not reported or transfers.normal_steps >= _STEPS:
                transfers.slow_steps = transfers.lost_ns = transfers.normal_steps = 0
                return self._without_recovered(group, held)
        return held

    def _note_slow(
        self, ended: StepEnded, transfers: Transfers, took_ns: int, usual_ns: int, held: Verdicts
    ) -> Verdicts:
        job, group, step = self.job, ended.group, ended.step
        counted_ns = transfers.lost_ns if transfers.are_slow else 0
        if not transfers.slow_steps:
            transfers.since, transfers.since_step = step.first, step.number
            sooner = [each for each in job.ledger.window if each.number < (step.number or 0)][-2 * _STEPS :]
            transfers.span_ns, transfers.usual_transfer_ns = 0, median_low(map(transfer_ns, sooner)) if sooner else None
        transfers.normal_steps = 0
        transfers.slow_steps += 1
        transfers.lost_ns += took_ns - usual_ns
        transfers.span_ns += ended.span_ns
        if not transfers.are_slow:
            return held
        known = held.get(group.name)
        of_time, unhidden = self._unhidden(transfers) if known or len(held) < MAX_FINDINGS else (1, 1)
        if known is None and of_time < STRAGGLER_SHARE.value(self.chosen) / 2:
            transfers.slow_steps = transfers.lost_ns = 0
            return held
        lost_ns = ((known and known.lost_ns) or 0) + int((transfers.lost_ns - counted_ns) * unhidden)
        (op, count), (calls, total_ns) = max(
            step.transfers.items(), key=lambda item: item[1][1] * (item[0] in transfers.baselines)
        )
        nodes = nodes_of(job, group.reached)
        where = named(job, group.reached) + (f" on {len(nodes)} nodes" if nodes[1:] else "")
        now, before = duration(total_ns / calls), duration(median_low(transfers.baselines[op, count]))
        summary = (
            f"transfers in group {group.name} ({where}) take {took_ns / usual_ns:.1f} times as long as before: "
            f"{op} of {size(count or 0)} takes {now} against {before}, which cost "
            f"{share(lost_ns, min(1, unhidden * transfers.lost_ns / transfers.span_ns))}"
            f"{remedy(job, lost_ns, (), self.advice[None])}"
        )
        if known:
            verdict = replace(known, summary=summary, lost_ns=lost_ns)
        else:
            evidence = evidence_of(job, step.worst, job.size_of(group))
            verdict = Verdict(
                onset=transfers.since,
                evidence=evidence,
                step=transfers.since_step,
                summary=summary,
                lost_ns=lost_ns,
            )
        return {**held, group.name: verdict}

    def _unhidden(self, transfers: Transfers) -> tuple[float, float]:
        """The slow groups' extra transfer time that nothing hides, as a share of the time and of all that is extra."""
        steps = [step for step in self.job.ledger.window[-_STEPS:] if step.number >= (transfers.since_step or 0)]
        if not steps or transfers.usual_transfer_ns is None:
            return 1, 1
        grown_ns = sum(map(transfer_ns, steps)) - len(steps) * transfers.usual_transfer_ns
        extra = sum(each.lost_ns / each.span_ns for each in self.groups.values() if each.slow_steps and each.span_ns)
        of_time = max(0, grown_ns) / max(sum(step.length_ns for step in steps), 1)
        return of_time, min(1, of_time / extra)

    def _without_recovered(self, group: Group, held: Verdicts) -> Verdicts:
        """For a group whose own transfers are no longer slow."""
        if not held:
            return held
        twin = self.groups.get((group.name, not group.captured))
        return held if twin is not None and twin.are_slow else without(held, group.name)
