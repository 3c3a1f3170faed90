"""A failure: the attempt has ended, and a rank's crash or disappearance ended it."""

import re
from dataclasses import dataclass
from typing import ClassVar

from msgspec.structs import replace

from launchtree.core._limits import SECOND_NS
from launchtree.core._words import duration, rank_list
from launchtree.core.compare._job import Outcome
from launchtree.core.compare._observations import JobEnded, Observation, TimePassed
from launchtree.core.detect._detector import Case, Detector, Verdict, Verdicts
from launchtree.core.detect._evidence import named, nodes_of, step_of
from launchtree.core.detect._stacks import place_of, stacks_of
from launchtree.wire._endings import EXCEPTION, EXIT_STATUS, LOST, SIGNAL, Ending

SUBJECT = ""
OPEN_NS = 600 * SECOND_NS
"""How long it stays open if no later attempt takes over."""
_MESSAGE_LENGTH = 300
_SOURCE_OF_GLOO = re.compile(r"^\[\S+\.cc:\d+\]")
_NEVER_FINISHED = "a call that every rank had entered never finished"
_NEEDED = "while others needed it"
_KEPT_WAITING = "kept the others waiting until"
_UNWITNESSED = "without `launchtree run` the first cannot be told"


@dataclass
class Failure(Detector):
    kind = "failure"
    reads = (TimePassed, JobEnded)
    outlives_job = True
    advice: ClassVar = {
        EXCEPTION: "Start from the culprit's stack and log. The other ranks' errors only follow from it.",
        SIGNAL: "For SIGKILL, look for an out-of-memory kill in the kernel's log. Otherwise suspect native code.",
        EXIT_STATUS: "Read the end of the culprit's log.",
        LOST: "Ask the scheduler what became of the node, and check its power and network.",
    }
    # Where calls timed out, the cause only says how a victim ended.
    cases = (
        Case("Check the links and devices of the ranks that waited.", _NEVER_FINISHED),
        Case("Look for why it left early: fewer batches than its peers, or an exit that only it takes.", _NEEDED),
        Case("The culprit was stuck: compare its stack with its peers'. Their errors are time-outs.", _KEPT_WAITING),
        Case("Find the first to end in the launcher's log, and start the job under `launchtree run`.", _UNWITNESSED),
    )

    what: str = ""
    """The sentence, without what followed."""

    def judge(self, observation: Observation, held: Verdicts) -> Verdicts:
        life, known = self.job.life, held.get(SUBJECT)
        outcome = life.outcome
        if outcome is None or outcome.cause is None or life.next_holds:
            self.what = ""
            return {} if held else held
        if known is None:
            return held if self.what else {SUBJECT: self._find(outcome)}
        if known.cause != outcome.cause:  # A rank that was given up has returned, and has ended otherwise.
            return {SUBJECT: self._find(outcome)}
        if self.job.clock_ns - outcome.ended_ns > OPEN_NS and type(observation) is TimePassed:
            return {}
        if life.next_started_ns is None:
            return held
        gap_ns = max(0, life.next_started_ns - outcome.ended_ns)
        summary = f"{self.what}; the next attempt began {duration(gap_ns)} later"
        return held if gap_ns == known.lost_ns else {SUBJECT: replace(known, summary=summary, lost_ns=gap_ns)}

    def has_recovered(self) -> bool:
        return self.job.life.outcome is None or self.job.life.next_holds

    def save(self) -> bytes:
        return self.what.encode()

    def restore(self, data: bytes) -> None:
        self.what = data.decode()

    def _find(self, outcome: Outcome) -> Verdict:
        job, culprits = self.job, outcome.culprits
        stacks, step = stacks_of(job, culprits, outcome.victims), step_of(job, culprits)
        when = " before it had a process group" if job.life.joining else "" if step is None else f" in step {step}"
        place = place_of(stacks, culprits)
        if outcome.cause == LOST:
            self.what = self._vanishing(outcome, "" if job.life.joining else when)
        elif outcome.victims:
            self.what = self._giving_up(outcome, place)
        else:
            member = job.members[culprits[0]]
            did, message = _described(member.ending)
            self.what = f"{named(job, culprits)} {did}{when}{f', at {place}' if place else ''}{message}"
            self.what += f" ({member.note})" if member.note else ""
        return Verdict(
            onset=(outcome.cause, step),
            ranks=culprits,
            step=step,
            summary=self.what,
            stacks=stacks,
            cause=outcome.cause,
            critical=outcome.state != LOST,  # A whole job that falls silent may only be cut off from us.
        )

    def _vanishing(self, outcome: Outcome, when: str) -> str:
        job, culprits = self.job, outcome.culprits
        nodes = nodes_of(job, culprits)
        where = f" on {', '.join(nodes[:4])}{f' and {len(nodes) - 4} more' if nodes[4:] else ''}" if nodes else ""
        who = f"rank{'s' * (len(culprits) > 1)} {rank_list(culprits)}{where}" if culprits else "several ranks"
        if culprits and job.members[culprits[0]].ending is not None:
            did = "died together with the launcher"
        else:
            did = "vanished" if culprits else f"vanished, and {_UNWITNESSED}"
        then = f", and calls then failed on {named(job, outcome.victims)}" if outcome.victims else ""
        return f"{who} {did}{when if culprits else ''}{then}"

    def _giving_up(self, outcome: Outcome, place: str | None) -> str:
        job, culprits, victim = self.job, outcome.culprits, outcome.victims[0]
        did, message = _described(job.members[victim].ending)
        then = f"{named(job, [victim])} {did}{message}"
        if not culprits:
            return f"{_NEVER_FINISHED}, and {then}"
        first = job.members.get(culprits[0])
        if first is not None and first.ended == "exit":
            status = "with status 0 " if first.ending else ""
            return f"{named(job, culprits)} exited {status}{_NEEDED}, and {then}"
        stuck = f", stuck at {place}," if place else ""
        return f"{named(job, culprits)}{stuck} {_KEPT_WAITING} {then}"


def _described(ending: Ending | None) -> tuple[str, str]:
    """What the rank did, and what is to follow a colon."""
    if ending is not None and ending.exception is not None:
        message = " ".join(_SOURCE_OF_GLOO.sub("", ending.message or "").split())
        cut = message if len(message) <= _MESSAGE_LENGTH else f"{message[:_MESSAGE_LENGTH]}…"
        return f"raised {ending.exception}", f": {cut}" if cut else ""
    if ending is not None and ending.cause == SIGNAL:
        return f"died of {ending.signal or 'a signal that it could not report, most likely SIGKILL'}", ""
    if ending is not None and ending.status is not None:
        return f"exited with status {ending.status}", ""
    return "ended with an error", ""
