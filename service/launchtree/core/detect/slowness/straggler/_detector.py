"""Stragglers: the same ranks keep holding the others up, through their own fault, and that costs real time."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from launchtree.core._limits import MAX_FINDINGS
from launchtree.core._words import rank_list
from launchtree.core.compare._job import GroupKey
from launchtree.core.compare._observations import (
    LEAST_LOSS_OVER_SKEW,
    GroupEnded,
    JobEnded,
    LostTime,
    Observation,
    StepAccounted,
    StepEnded,
)
from launchtree.core.compare._table import Arrival
from launchtree.core.detect._detector import Detector, Verdict, Verdicts, without
from launchtree.core.detect._evidence import evidence_of
from launchtree.core.detect._thresholds import CRITICAL_SECONDS, STRAGGLER_SHARE, Threshold
from launchtree.core.detect.slowness._cost import remedy, with_unseen
from launchtree.core.detect.slowness._lines import against_peers
from launchtree.core.detect.slowness._slow_network import SlowNetwork
from launchtree.core.detect.slowness.straggler._cause import explained
from launchtree.core.detect.slowness.straggler._chance import WINDOW, fewest_steps, steps_as_straggler, takes_turns
from launchtree.core.detect.slowness.straggler._history import Episode, History, PastStep
from launchtree.wire._findings import Evidence

LATE_STEPS = Threshold(
    "straggler_steps", 6, "In how many recent steps a straggler must have been late.", least=2, most=60, whole=True
)
_HISTORY = 128
_MAX_LATE = 4096
"""Late steps of all ranks, over a history."""
_FEWEST_STEPS = 4
_MAX_SUSPECTS = 16
_STEPS_ON_TIME = 5
_ONE_IN = 8
_CRITICAL_SHARE = 0.25
_SHORT_JOB_STEPS = 10


@dataclass
class Straggler(Detector):
    kind = "straggler"
    reads = (StepAccounted, StepEnded, GroupEnded, JobEnded)
    thresholds = (STRAGGLER_SHARE, LATE_STEPS, CRITICAL_SECONDS)
    advice: ClassVar = {
        "input": "Check its storage, its loader's workers and the size of its samples.",
        "device": "Check the device's clocks, heat and errors, and for another process on it.",
        "host": "Look for CPU contention, or for work that this rank alone does, such as logging.",
        "gc": "Look for objects that pile up on it, and call gc.freeze() after the setup.",
        "unknown": "Take a profiler window of that rank.",
    }

    ledger: History = field(default_factory=History)
    groups: dict[GroupKey, History] = field(default_factory=dict)
    """For ranks that the ledger does not cover."""
    arrivals: dict[int, Arrival] = field(default_factory=dict)
    """Those of the ledger's last step, while that may be the last of a short recording."""
    suspects: list[int] = field(default_factory=list)
    """At its end, the ranks that were late in every step of a short job and were not accused."""

    costly: list[int] = field(default_factory=list)
    """At a recording's end, those that cost much and were not accused."""
    shifted: set[int] = field(default_factory=set)
    """The ranks that would be accused, if their steps lined up with their peers'."""

    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        match observation:
            case StepEnded() if observation.lost is None and not self.groups:
                return held
            case StepAccounted(judged=step, arrivals=arrivals) if step is not None:
                known = ~np.isnan(step.table[0])
                past = PastStep(
                    (0, step.number), int(step.length_ns), observation.steps, int(known.sum()), {}, step.number
                )
                self._remember(self.ledger, past, observation.lost)
                self.arrivals = arrivals if len(self.ledger.steps) < LATE_STEPS.value(self.chosen) else {}
                self.ledger.charge([past], self.ledger.episodes)
                for rank in [rank for rank in self.ledger.episodes if known[self.job.ledger.columns[rank]]]:
                    held = self._follow(None, self.ledger, rank, held)
                return self._accuse(None, self.ledger, arrivals, held, final=False)
            case StepEnded(group, step, final, lost=lost) if lost is not None:
                ranks = observation.ranks
                history = self.groups.get(group.key) or self.groups.setdefault(group.key, History())
                past = PastStep(step.first, observation.span_ns, sum(step.ops.values()), len(ranks), {}, step.number)
                self._remember(history, past, lost)
                for rank in [rank for rank in history.episodes if rank in ranks]:
                    held = self._follow(observation, history, rank, held)
                return self._accuse(observation, history, {}, held, final=final)
            case StepEnded(group) if group.key in self.groups and self.job.ledger.covers(observation.ranks):
                return self._forget(group.key, held)
            case GroupEnded(group):
                return self._forget(group.key, held)
            case JobEnded():
                if self.ledger.steps:
                    held = self._accuse(None, self.ledger, self.arrivals, held, final=True)
                short = [h.steps for h in (self.ledger, *self.groups.values()) if 1 < len(h.steps) <= _SHORT_JOB_STEPS]
                always = [set.intersection(*(set(step.late) for step in steps)) for steps in short]
                self.suspects = sorted(
                    {rank for ranks in always for rank in ranks if str(rank) not in held} - self.shifted
                )
                costly = (_costliest(each.steps) for each in (self.ledger, *self.groups.values()) if not self.job.live)
                self.costly = sorted({r for r in costly if r is not None and str(r) not in held} - self.shifted)
                self.ledger, self.groups, self.arrivals = History(), {}, {}
        return held

    def notes(self) -> list[str]:
        note = f"rank {rank_list(self.suspects)} was late in every step, but too few or too slightly to accuse"
        others = set(self.costly) - set(self.suspects)
        seldom = f"rank {rank_list(others)} cost the others much time, but in too few steps to accuse"
        return [note] * bool(self.suspects) + [seldom] * bool(others)

    def doubted(self) -> Collection[int]:
        return self.shifted

    def _remember(self, history: History, step: PastStep, lost: dict[int, LostTime]) -> None:
        least_ns, steps = STRAGGLER_SHARE.value(self.chosen) * step.span_ns / 2, history.steps
        step.late = {rank: each for rank, each in lost.items() if each.lost_ns >= least_ns}
        steps.append(step)
        while len(steps) > _HISTORY or (len(steps) > WINDOW and sum(len(step.late) for step in steps) > _MAX_LATE):
            del steps[0]

    def _accuse(
        self, ended: StepEnded | None, history: History, arrivals: dict[int, Arrival], held: Verdicts, *, final: bool
    ) -> Verdicts:
        """`ended` is a group's step, or None for the ledger's."""
        job, late, has_tags = self.job, history.steps[-1].late, ended is None or ended.group.has_steps
        needed, share = int(LATE_STEPS.value(self.chosen)), STRAGGLER_SHARE.value(self.chosen)
        if final:  # a short recording will get no longer
            needed = min(needed, max(_FEWEST_STEPS, len(history.steps)))
        one_in, accused = _ONE_IN if ended is None else 2 if has_tags else 4, {}
        # Where very many ranks are slow, the worst are enough, and each suspect costs a walk through the history.
        suspects = sorted(late.keys() - history.episodes.keys(), key=lambda rank: (-late[rank].lost_ns, rank))
        is_in_doubt = ended is None and any(finding.kind == SlowNetwork.kind for finding in self.open_findings)
        for rank in suspects[: min(_MAX_SUSPECTS, max(0, MAX_FINDINGS - len(history.episodes)))]:
            if steps := steps_as_straggler(
                history,
                rank,
                needed=max(needed, fewest_steps(history.steps[-1], rank)),
                share=share,
                job_ranks=len(job.members),
                has_step_tags=has_tags,
                one_in=one_in,
            ):
                if is_in_doubt and not _is_beyond_doubt(steps, rank):
                    continue
                if _may_be_shifted(steps, rank):
                    self.shifted.add(rank)
                    continue
                self.shifted.discard(rank)
                accused[rank], episode = steps, history.episodes.setdefault(rank, Episode())
                for step in steps:
                    episode.add(step, rank)
        if accused:
            history.charge(max(accused.values(), key=len), accused)
        for rank, (first, *_) in accused.items():
            if str(rank) not in held:
                onset = (ended.group.name, first.first) if ended else first.number
                evidence = self._evidence(ended, arrivals.get(rank), rank)
                verdict = Verdict(onset=onset, ranks=[rank], evidence=evidence, step=first.number, summary="")
                held = {**held, str(rank): self._described(verdict, ended, history.episodes[rank])}
        return held

    def _follow(self, ended: StepEnded | None, history: History, rank: int, held: Verdicts) -> Verdicts:
        episode, lost = history.episodes[rank], history.steps[-1].late.get(rank)
        if lost is None or (
            4 * lost.lost_ns * episode.late_steps < episode.lost_ns
            and lost.lost_ns < STRAGGLER_SHARE.value(self.chosen) * history.steps[-1].span_ns
        ):
            episode.steps_on_time += 1
            if ended is None and takes_turns(history, rank):
                del history.episodes[rank]
                return self._without_recovered(rank, held)
            if episode.steps_on_time < max(_STEPS_ON_TIME, 0 if ended else 4 * episode.steps // episode.late_steps):
                return held
            del history.episodes[rank]
            for step in (
                history.steps[-episode.steps - episode.steps_on_time :] if episode.is_steady or not ended else ()
            ):
                step.late.pop(rank, None)
            return self._without_recovered(rank, held)
        for step in history.steps[-1 - episode.steps_on_time :]:
            episode.add(step, rank)
        episode.steps_on_time, known = 0, held.get(str(rank))
        # Each of its groups sees the same loss, or a part of it.
        if known is None or (ended is not None and episode.lost_ns < (known.lost_ns or 0)):
            return held
        verdict = self._described(known, ended, episode)
        critical = (verdict.lost_ns or 0) >= max(CRITICAL_SECONDS.ns(self.chosen), _CRITICAL_SHARE * episode.span_ns)
        return {**held, str(rank): replace(verdict, critical=critical)}

    def _evidence(self, ended: StepEnded | None, arrival: Arrival | None, rank: int) -> Evidence:
        if ended is not None:
            return evidence_of(self.job, ended.step.worst, self.job.size_of(ended.group), [rank])
        return evidence_of(self.job, arrival.calls, arrival.size, [rank]) if arrival else Evidence()

    def _described(self, verdict: Verdict, ended: StepEnded | None, episode: Episode) -> Verdict:
        job, lost_ns = self.job, episode.lost_ns
        if ended is None:
            lost_ns = with_unseen(episode.gain_ns, episode.calls, verdict.step, job.ledger)
        cause, summary = explained(job, ended, verdict.ranks[0], episode, lost_ns)
        # Behind a slow device, the host only waits at some line.
        stacks = () if cause == "device" else against_peers(job, verdict.ranks, verdict.stacks)
        summary += remedy(job, lost_ns, stacks, self.advice[cause])
        return replace(verdict, summary=summary, stacks=stacks, cause=cause, lost_ns=lost_ns)

    def _forget(self, key: GroupKey, held: Verdicts) -> Verdicts:
        for rank in self.groups.pop(key, History()).episodes:
            held = self._without_recovered(rank, held)
        return held

    def _without_recovered(self, rank: int, held: Verdicts) -> Verdicts:
        elsewhere = any(rank in history.episodes for history in (self.ledger, *self.groups.values()))
        return held if elsewhere else without(held, str(rank))


def _costliest(steps: list[PastStep]) -> int | None:
    """The rank that cost a good part of the time, and far more than any other."""
    lost_ns: Counter[int] = Counter()
    for step in steps:
        lost_ns.update({rank: lost.lost_ns for rank, lost in step.late.items()})
    (rank, most_ns), (_, next_ns), *_ = [*lost_ns.most_common(2), (None, 0), (None, 0)]
    return rank if most_ns > max(2 * next_ns, _CRITICAL_SHARE * sum(step.span_ns for step in steps)) else None


def _may_be_shifted(steps: list[PastStep], rank: int) -> bool:
    late = [step.late[rank] for step in steps if rank in step.late]
    return 2 * sum(LEAST_LOSS_OVER_SKEW * lost.skew_ns > lost.lost_ns for lost in late) >= len(late) > 0


def _is_beyond_doubt(steps: list[PastStep], rank: int) -> bool:
    """With no compute reported, a slow link's hidden calls pass for waiting, and the other ranks seem to work more."""
    late = [(step.late[rank], step.span_ns) for step in steps if rank in step.late]
    return len(late) < 2 * sum(
        lost.compute_ns > 0
        or lost.lost_ns <= 2 * (lost.input_ns - lost.peer_input_ns + lost.gc_ns - lost.peer_gc_ns)
        or lost.lost_ns >= _CRITICAL_SHARE * span_ns
        for lost, span_ns in late
    )
