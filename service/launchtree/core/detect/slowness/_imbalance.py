"""Uneven work for which no rank is at fault: a pipeline stage has more, or another rank has in each step."""

from dataclasses import dataclass, field
from statistics import median_low
from typing import ClassVar

import msgspec
import numpy as np
from msgspec.structs import replace

from launchtree.core._words import duration, rank_list
from launchtree.core.compare._observations import LEAST_LOSS_OVER_SKEW, JobEnded, Observation, StepAccounted
from launchtree.core.compare._table import OWN_PARTS, Indices, Times
from launchtree.core.compare.ledger._unevenness import Unevenness, usual_skews
from launchtree.core.detect._detector import Case, Detector, Verdict, Verdicts, without
from launchtree.core.detect._evidence import caveats
from launchtree.core.detect._thresholds import LOSS_SHARE
from launchtree.core.detect.slowness._cost import remedy
from launchtree.core.detect.slowness._lines import against_peers
from launchtree.core.detect.slowness._spell import FEWEST_OF_RECORDING, FEWEST_STEPS, Spell, followed
from launchtree.core.detect.slowness.straggler._detector import Straggler

STAGE, MOVING = "pipeline_stage", "moving"
"""The subjects."""
_LEAST_NS = 5 * 10**6
"""In a step. Less is the operating system's doing."""
_ONE_RANKS_SHARE = 0.7
_EVERY = 4
"""It looks at the window once in so many steps."""
_MOSTLY = ", mostly for "
_SPLIT = " That gains nothing until the batch is split into micro-batches, since the stages now take turns."
_WHY = {
    "gc": "garbage collection stops another rank each step",
    "input": "another rank waits for its input each step",
    "work": "another rank has most work each step",
}


@dataclass
class Imbalance(Detector):
    kind = "imbalance"
    may_be_machine = False
    reads = (StepAccounted, JobEnded)
    thresholds = (LOSS_SHARE,)
    advice: ClassVar = {
        "gc": "Call gc.disable(), and gc.collect() on all ranks in the same step.",
        "input": "Give the loaders more workers or a deeper prefetch.",
        "work": "Give every rank about as many tokens in each step, by packing or sorting sequences.",
        STAGE: "Move layers from that stage to a lighter one.",
    }
    cases = (Case(advice["gc"], f"{_MOSTLY}gc", STAGE), Case(advice["input"], f"{_MOSTLY}input", STAGE))

    spells: dict[str, Spell] = field(default_factory=dict)
    new: int = 0
    """Steps since it last looked."""
    shifted: list[int] = field(default_factory=list)

    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        ledger, is_step = self.job.ledger, isinstance(observation, StepAccounted)
        self.new = min(self.new + is_step, len(ledger.window))
        if len(ledger.window) < (FEWEST_STEPS if is_step else FEWEST_OF_RECORDING) or len(ledger.columns) < 2:
            return held
        if self.new < (_EVERY if is_step else 1):
            return held
        stragglers = [rank for f in self.open_findings if f.kind == Straggler.kind for rank in f.ranks]
        uneven, length_ns = Unevenness(ledger, stragglers), median_low(step.length_ns for step in ledger.window)
        least_ns = max(LOSS_SHARE.value(self.chosen) * length_ns, _LEAST_NS)
        heavy = uneven.heavy()
        of_stage = uneven.of_heavy(heavy) if heavy.size else np.zeros(len(ledger.window))
        has_stage = heavy.size > 0 and uneven.between_stages() >= least_ns / (1 + (STAGE in held))
        held = self._judge_stage(uneven, heavy, uneven.gained_by_even_stages(of_stage), has_stage, held)
        moving = np.maximum(uneven.of_busiest() - (of_stage if has_stage else uneven.between_stages()), 0)
        stalls = np.zeros_like(moving) if stragglers else uneven.stalls()
        held = self._judge_moving(uneven, moving + stalls, stalls, least_ns / (1 + (MOVING in held)), held)
        self.new = 0
        return held

    def doubted(self) -> list[int]:
        return self.shifted

    def save(self) -> bytes:
        return msgspec.msgpack.encode((self.new, self.spells)) if self.new or self.spells else b""

    def restore(self, data: bytes) -> None:
        self.new, self.spells = msgspec.msgpack.decode(data, type=tuple[int, dict[str, Spell]])

    def _follow(self, subject: str, losses: Times, holds: bool) -> Spell | None:
        spell = followed(self.spells.pop(subject, None), self.job.ledger.window, losses, self.new, holds=holds)
        return None if spell is None else self.spells.setdefault(subject, spell)

    def _judge_stage(self, uneven: Unevenness, heavy: Indices, losses: Times, holds: bool, held: Verdicts) -> Verdicts:
        job, ledger, known = self.job, self.job.ledger, held.get(STAGE)
        stages = np.unique(ledger.stages[uneven.columns[heavy]])
        ranks = sorted(ledger.ranks_at(np.flatnonzero(np.isin(ledger.stages, stages))))
        holds = holds and (known is None or not set(known.ranks).isdisjoint(ranks))
        spell = self._follow(STAGE, losses, holds)
        if spell is None or not spell.is_costly:
            return without(held, STAGE)
        if not holds:
            return held
        light = np.setdiff1d(np.arange(len(uneven.columns)), heavy)
        own_ns, others_ns = (uneven.parts[:, :, side].mean(axis=(0, 2)) for side in (heavy, light))
        part = OWN_PARTS[int((own_ns - others_ns).argmax())]
        stacks = against_peers(job, ranks, known.stacks if known else ())
        lost_ns, cost = spell.cost(ledger)
        advice = self.advice[STAGE if part == "work" else part] + _SPLIT * (uneven.microbatches == 1)
        summary = (
            f"pipeline stage {rank_list(stages.tolist())} (rank{'s' * (len(ranks) > 1)} {rank_list(ranks)}) takes "
            f"{duration(own_ns.sum())} a step against {duration(others_ns.sum())} on the others"
            f"{'' if part == 'work' else _MOSTLY + part}, which cost {cost}"
            f"{self._caveats()}{remedy(job, lost_ns, stacks, advice)}"
        )
        known = known or Verdict(onset=spell.since, ranks=ranks, step=spell.since, summary="", cause=STAGE, info=True)
        return {**held, STAGE: replace(known, summary=summary, stacks=stacks, lost_ns=lost_ns)}

    def _judge_moving(
        self, uneven: Unevenness, losses: Times, stalls: Times, least_ns: float, held: Verdicts
    ) -> Verdicts:
        known, cause, ranks = held.get(MOVING), "", 0
        holds = _is_usual(np.minimum(uneven.moving() + stalls, losses), least_ns)
        is_stalling = 2 * stalls.sum() > losses.sum()
        if not holds:  # Collections are measured, so they need not strike in most steps to be believed.
            holds = np.sort(np.minimum(uneven.moving(gc_only=True), losses))[:-2].mean() >= least_ns
        if holds and not self.job.live:
            skews = usual_skews(self.job.ledger)
            self.shifted = self.job.ledger.ranks_at(np.flatnonzero(LEAST_LOSS_OVER_SKEW * skews > losses.mean()))
            holds = not self.shifted
        if holds and is_stalling:
            cause = "work"
        elif holds:
            who, one_ranks, cause = uneven.busiest()
            holds, ranks = one_ranks <= (0.9 if known else _ONE_RANKS_SHARE), len(set(who.tolist()))
        spell = self._follow(MOVING, losses, holds)
        if spell is None or not spell.is_costly:
            return without(held, MOVING)
        if not holds:
            return held
        lost_ns, cost = spell.cost(self.job.ledger)
        why, what = _WHY[cause], f"{ranks} different ranks held the others up"
        if is_stalling:
            why, what = "micro-batches differ in length", "the pipeline's stages held each other up"
        summary = (
            f"{why}, which cost {cost}: in the last {len(losses)} steps, {what}, "
            f"by {duration(losses.mean())} on average"
            f"{self._caveats()}{remedy(self.job, lost_ns, (), self.advice[cause])}"
        )
        known = known or Verdict(onset=spell.since, step=spell.since, summary="", info=True)
        return {**held, MOVING: replace(known, summary=summary, cause=cause, lost_ns=lost_ns)}

    def _caveats(self) -> str:
        return caveats(self.job, len(self.job.ledger.columns), self.job.world_size)


def _is_usual(losses: Times, least_ns: float) -> bool:
    """A few long pauses must not make up the mean."""
    return bool(np.minimum(losses, 2 * np.median(losses)).mean() >= least_ns)
