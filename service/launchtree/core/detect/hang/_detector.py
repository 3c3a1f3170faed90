"""Hangs, from the progress that heartbeats repeat.

Only a rank's own clock can show that it is stuck: its heartbeats go on while its progress stands still.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from launchtree.core._words import duration
from launchtree.core.compare._observations import Heard, JobEnded, Observation, Reported, TimePassed
from launchtree.core.compare._presence import ORDERLY, Presence, is_dumped, ranks_are_in_step
from launchtree.core.compare._waits import unfinished
from launchtree.core.detect._detector import Detector, Verdict, Verdicts
from launchtree.core.detect._evidence import step_of
from launchtree.core.detect._mismatch import Mismatch
from launchtree.core.detect._stacks import place_of, stacks_of
from launchtree.core.detect._thresholds import CRITICAL_SECONDS
from launchtree.core.detect.hang import _limits as limits
from launchtree.core.detect.hang._advice import (
    BY_CAUSE,
    CASES,
    DISAGREE,
    ERRED,
    EXITED,
    IN_PHASE,
    MUTE,
    NOT_STARTED,
    VANISHED,
)
from launchtree.core.detect.hang._diagnosis import Diagnosis, diagnose, evidence_for
from launchtree.core.detect.hang._dumps import notes_on_dumps, read_dumps
from launchtree.core.detect.hang._limits import HANG_SECONDS, PHASE_SECONDS, START_SECONDS
from launchtree.core.detect.hang._start import in_first_call, in_rendezvous
from launchtree.wire._findings import Finding, SharedStack
from launchtree.wire._frames import PHASES, RENDEZVOUS, TIMED_OUT
from launchtree.wire._summaries import Summary

SUBJECT = ""
"""A job has one hang at a time."""
_PAUSES = 3
_ENDED = 3
_FATES = {MUTE: 1, VANISHED: 2, ERRED: _ENDED, EXITED: _ENDED}


@dataclass
class Hang(Detector):
    kind = "hang"
    reads = (Reported, Heard, TimePassed, JobEnded)
    thresholds = (HANG_SECONDS, PHASE_SECONDS, START_SECONDS, CRITICAL_SECONDS)
    shows = "unfinished"
    advice = BY_CAUSE
    cases = CASES

    stalled: dict[int, int] = field(default_factory=dict)
    """The ranks that are past the threshold, each with the log time of the summary that first showed it."""
    unchecked: int = 0
    """Summaries since the last look."""
    waiters: list[int] = field(default_factory=list)
    """The ranks whose standing still is the open hang."""
    why: str = ""
    pauses_ns: list[int] = field(default_factory=list)
    """The lengths of the last stalls of all ranks that ended by themselves."""
    resumed_at: dict[int, int] = field(default_factory=dict)
    """The clocks of the ranks that were still stalled when the last hang ended. A recovery takes time to reach them."""
    doubt: str | None = None
    """What a job's dumps left open."""

    def __post_init__(self) -> None:
        self._hang_ns, self._start_ns = HANG_SECONDS.ns(self.chosen), START_SECONDS.ns(self.chosen)

    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        if type(observation) is Reported:
            self._note_stall(observation.summary)
            self.unchecked += 1
        elif type(observation) is Heard:
            self._note_stalls(observation)
            self.unchecked += len(observation.ranks)
        if type(observation) in (Reported, Heard) and self.until_next_look() > 0:
            return held
        if type(observation) is JobEnded and is_dumped(self.job):
            return self._judge_dumps()
        self.unchecked, known = 0, held.get(SUBJECT)
        verdict = self._follow(known) if known else self._find() if self.stalled else None
        if type(observation) is JobEnded:
            self.stalled.clear()
        return held if verdict is known else {SUBJECT: verdict} if verdict else {}

    def until_next_look(self) -> int:
        """In summaries. A look goes through all ranks, so it is taken once for as many."""
        return len(self.job.members) - self.unchecked

    def has_recovered(self) -> bool:
        endings = {self.job.members[rank].ended for rank in self.waiters}
        return self.job.life.trouble_ns is None and (None in endings or (bool(endings) and endings <= set(ORDERLY)))

    def notes(self) -> list[str]:
        return [*notes_on_dumps(self.job), *filter(None, [self.doubt])] if is_dumped(self.job) else []

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self.resumed_at) if self.resumed_at else b""

    def restore(self, data: bytes) -> None:
        self.resumed_at = msgspec.msgpack.decode(data, type=dict[int, int])

    def _judge_dumps(self) -> Verdicts:
        reading = read_dumps(self.job, self._mismatches(), self._hang_ns, CRITICAL_SECONDS.ns(self.chosen))
        self.doubt = reading.doubt
        return {SUBJECT: reading.verdict} if reading.verdict else {}

    def _mismatches(self) -> list[Finding]:
        return [finding for finding in self.open_findings if finding.kind == Mismatch.kind]

    def _note_stall(self, summary: Summary) -> None:
        rank, member = summary.rank, self.job.members[summary.rank]
        if self.job.life.joining:
            stalled = member.phase == RENDEZVOUS and member.ended != "closed" and member.idle_ns >= self._start_ns
        else:
            stalled = bool(member.progress) and member.idle_ns >= self._hang_ns
        if not stalled:
            self._note_moving(rank)
        elif summary.sent_ns is not None and summary.ended != TIMED_OUT:
            self.stalled.setdefault(rank, summary.arrived_ns)

    def _note_stalls(self, heard: Heard) -> None:
        if self.stalled or self.resumed_at or max(heard.idle_ns) >= self._hang_ns:
            for rank, arrived_ns, idle_ns in zip(heard.ranks, heard.arrived_ns, heard.idle_ns, strict=True):
                if idle_ns >= self._hang_ns:
                    self.stalled.setdefault(rank, arrived_ns)
                else:
                    self._note_moving(rank)

    def _note_moving(self, rank: int) -> None:
        self.stalled.pop(rank, None)
        self.resumed_at.pop(rank, None)

    def _find(self) -> Verdict | None:
        job, members = self.job, self.job.members
        if self._is_dying() or not (job.life.joining or ranks_are_in_step(job)):
            return None
        # What a rank last said before it fell mute is out of date.
        waiting = sorted(rank for rank in self.stalled if any(unfinished(members[rank])) and not members[rank].is_mute)
        waiters = waiting or sorted(self.stalled)
        diagnosis = self._explain(waiting, max(map(self._still_ns, waiters)))
        if diagnosis is None:
            return None
        self.waiters, self.why, wait = waiters, diagnosis.why, diagnosis.wait
        if job.phases and not job.life.joining:
            self.why += f"{IN_PHASE}{next(iter(job.phases))}"
        verdict = Verdict(
            onset=(wait.group, wait.seq) if wait else members[waiters[0]].moved_at,
            ranks=diagnosis.culprits,
            evidence=evidence_for(job, diagnosis),
            step=step_of(job, diagnosis.culprits),
            summary="",
            stacks=self._stacks(diagnosis.culprits),
            cause=diagnosis.cause,
        )
        return self._follow(verdict)

    def _explain(self, waiting: list[int], still_ns: int) -> Diagnosis | None:
        job, watermarks, chosen = self.job, self.watermarks, self.chosen
        all_heard = bool(job.lines) or watermarks.settled_ns >= min(self.stalled.values())
        all_heard = all_heard and not watermarks.awaits_newcomers(job)
        if job.life.joining:
            return in_rendezvous(job, sorted(self.stalled)) if all_heard else None
        usual_ns = limits.usual_limit_ns(job, chosen)
        limit_ns = max(usual_ns, limits.start_limit_ns(job, chosen, anybody_waits=bool(waiting)))
        if still_ns < limit_ns:
            return None
        if waiting and PHASES in job.members[waiting[0]].capabilities and (missing := in_first_call(job, waiting)):
            return missing if all_heard else None
        if limits.phase_excuses(job, watermarks, chosen, still_ns):
            return None
        diagnosis = self._diagnose(waiting) if waiting else self._all_stalled(limit_ns)
        if diagnosis is None or diagnosis.cause != "not_entered" or still_ns >= 2 * usual_ns:
            return diagnosis
        # One that has just moved is more likely on its way, as in a pipeline that fills again.
        culprits = (job.members[rank] for rank in diagnosis.culprits)
        return diagnosis if all(m.ended is not None or m.idle_ns >= 0.8 * usual_ns for m in culprits) else None

    def _stacks(self, culprits: Sequence[int]) -> list[SharedStack]:
        """Only a rank that stands still sends one."""
        return stacks_of(self.job, culprits, self.job.members)

    def _still_ns(self, rank: int) -> int:
        member = self.job.members[rank]
        return min(member.idle_ns, (member.sent_at or 0) - self.resumed_at.get(rank, member.moved_at))

    def _is_dying(self) -> bool:
        """Ranks that wait for one that is known to have crashed are part of that failure."""
        life, members = self.job.life, self.job.members.values()
        if life.outcome is not None and life.outcome.cause is not None:
            return True
        return life.trouble_ns is not None and any(m.ending is not None and not m.ending.is_orderly for m in members)

    def _follow(self, verdict: Verdict) -> Verdict | None:
        job, members = self.job, self.job.members
        if not self.waiters:  # c8da8e3 called it a hang when a rank's death made its peers' calls fail.
            return verdict if any(self.watermarks.is_silent(members[rank]) for rank in verdict.ranks) else None
        stuck = [rank for rank in self.waiters if rank in self.stalled]
        idle_ns = max((members[rank].idle_ns for rank in stuck), default=0)
        if not idle_ns:
            if verdict.cause == "all_stalled" and any(members[rank].ended is None for rank in self.waiters):
                self.pauses_ns = [*self.pauses_ns, verdict.lost_ns or 0][-_PAUSES:]
            self.resumed_at = {rank: members[rank].sent_at or 0 for rank in self.stalled}
            return None
        if job.life.outcome is not None and self._is_dying():
            return None
        if job.life.trouble_ns is not None and self._is_dying():
            return verdict
        cause, stacks = verdict.cause, verdict.stacks
        if cause != NOT_STARTED and (gone := self._gone_since(verdict, stuck)):
            cause, self.why = gone.cause, gone.why
        culprits = [members[rank] for rank in verdict.ranks if rank in members]
        if not place_of(stacks, verdict.ranks) and any(member.stack for member in culprits):
            stacks = self._stacks(verdict.ranks)
        summary = f"stuck for {duration(idle_ns)}: {self.why}"
        if place := place_of(stacks, verdict.ranks):
            summary += f"; rank {stacks[0].ranks[0]} is at {place}"
        if note := next((member.note for member in culprits if member.note), None):
            summary += f" ({note})"
        critical = idle_ns >= CRITICAL_SECONDS.ns(self.chosen) + (self._start_ns if cause == NOT_STARTED else 0)
        return replace(verdict, summary=summary, stacks=stacks, cause=cause, lost_ns=idle_ns, critical=critical)

    def _gone_since(self, verdict: Verdict, stuck: list[int]) -> Diagnosis | None:
        """The diagnosis, if a culprit has since gone further towards its end than the sentence says."""
        if not verdict.ranks or _how_far_gone(self.why) == _ENDED:
            return None
        members, watermarks = self.job.members, self.watermarks
        if not self.job.lines and all(watermarks.is_reporting(members[r]) for r in verdict.ranks if r in members):
            return None  # A diagnosis goes through all ranks.
        waiting = [rank for rank in stuck if watermarks.is_reporting(members[rank]) and any(unfinished(members[rank]))]
        again = self._diagnose(waiting) if waiting else None
        if again is None or not again.culprits or set(again.culprits) - set(verdict.ranks):
            return None
        if _how_far_gone(again.why) <= _how_far_gone(self.why) or (DISAGREE in self.why and EXITED in again.why):
            return None
        return again if watermarks.outlived(members[waiting[0]], members[again.culprits[0]]) else None

    def _diagnose(self, waiting: list[int]) -> Diagnosis | None:
        presence = Presence(self.job, self.watermarks, waiting, min(self.stalled[rank] for rank in waiting))
        return diagnose(self.job, presence, self.watermarks, self._mismatches())

    def _all_stalled(self, limit_ns: int) -> Diagnosis | None:
        job = self.job
        # A job that keeps pausing and carrying on has long steps.
        limit_ns = max(limit_ns, 2 * min(self.pauses_ns) if len(self.pauses_ns) == _PAUSES else 0)
        if len(job.members) < job.world_size or not all(
            member.ended is None and member.sent_at is not None and member.sent_at - member.worked_at >= limit_ns
            for member in job.members.values()
        ):
            return None
        why = "every rank has stopped outside any collective"
        if not job.phases:
            why += "; if this is a checkpoint or an evaluation, declare it as a phase"
        return Diagnosis("all_stalled", [], None, why)


def _how_far_gone(why: str) -> int:
    return max((far for words, far in _FATES.items() if words in why), default=0)
