"""Whether a rank has gone or is only behind: in a partition that lags, or in a file that is still being read.

Lag and a replay change when we hear of a rank, and never what it did. All that allows for them is here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from launchtree.core._limits import MAX_CLOCK_STEP_NS, RECONNECT_NS
from launchtree.core._seen import Seen
from launchtree.core.compare._job import Job, Life, Member
from launchtree.wire._dumps import DUMP
from launchtree.wire._frames import TIMED_OUT
from launchtree.wire._summaries import Summary

ORDERLY = ("exit", "closed")
STILL_THERE = {None, TIMED_OUT, "end_of_file"}
"""These ends say nothing of the process, only of its reports."""
_RETURN_NS = 60 * 10**9
"""Once one rank is back after an outage, the others get this long."""
_BURST_NS = 2 * 10**9
_SHORTEST_SILENCE_NS = 15 * 10**8


@dataclass
class Watermarks:
    """Stage 2's only clock: for each events partition, the log time up to which all its summaries are here."""

    standstill_ns: int
    """How long a job may stand still. Half of that without a word from a rank is no mere delay."""
    by_partition: dict[int, int] = field(default_factory=dict)
    settled_ns: int = 0
    """The lowest of all."""

    def __post_init__(self) -> None:
        self.grace_ns = self.standstill_ns // 2
        self.silence_ns = max(self.grace_ns, _SHORTEST_SILENCE_NS)

    def advance(self, watermarks: dict[int, int], partitions: int) -> None:
        for partition, watermark_ns in watermarks.items():
            self.by_partition[partition] = max(self.by_partition.get(partition, 0), watermark_ns)
        if len(self.by_partition) > partitions > 0:  # The topic has been created anew, with fewer.
            self.by_partition = {each: at_ns for each, at_ns in self.by_partition.items() if each < partitions}
        self.settled_ns = min(self.by_partition.values(), default=0) if len(self.by_partition) >= partitions else 0

    @contextmanager
    def replaced_by(self, others: "Watermarks") -> Iterator[None]:
        """For the work on a job that has a clock of its own."""
        kept = self.by_partition, self.settled_ns
        self.by_partition, self.settled_ns = others.by_partition, others.settled_ns
        try:
            yield
        finally:
            self.by_partition, self.settled_ns = kept

    def now_for(self, member: Member) -> int:
        return self.by_partition.get(member.partition, 0)

    def is_silent(self, member: Member) -> bool:
        """It is known to have sent nothing for a while. Lag in its partition adds nothing to that time."""
        unheard_ns = self.now_for(member) - member.heard_ns
        return member.sent_at is not None and unheard_ns >= self.silence_ns

    def has_vanished(self, member: Member) -> bool:
        """It is silent, and so is its witness."""
        return self.is_silent(member) and self.settled_ns - member.alive_ns >= self.silence_ns

    def is_reporting(self, member: Member) -> bool:
        return member.ended is None and not self.is_silent(member)

    def stands_still(self, member: Member) -> bool:
        """By its own clock. Ranks stop one after another, so nearly the whole time will do."""
        return member.idle_ns >= 0.8 * self.standstill_ns

    def outlived(self, survivor: Member, other: Member) -> bool:
        return max(survivor.heard_ns - other.heard_ns, survivor.read_at - other.read_at) >= self.grace_ns

    def may_hear_of_more_ranks(self, job: Job) -> bool:
        return (bool(job.running) and self.settled_ns < job.created_ns + self.grace_ns) or self.awaits_newcomers(job)

    def awaits_newcomers(self, job: Job) -> bool:
        """It began in an outage, and not all of its ranks have come out of that."""
        outage_ns = job.life.outage_ns
        if outage_ns is None or len(job.members) >= job.world_size:
            return False
        return outage_ns[0] - self.grace_ns <= job.created_ns and self.settled_ns < outage_ns[1] + _RETURN_NS


class Presence:
    """The other ranks, as seen from some that wait."""

    def __init__(self, job: Job, watermarks: Watermarks, waiting: list[int], known_since_ns: int) -> None:
        """`known_since_ns` is the log time at which they were first known to stand still."""
        members = [job.members[rank] for rank in waiting]
        self._watermarks = watermarks
        self._life = job.life
        self._since_ns = max(known_since_ns, job.phase_heard_ns)
        self._heard_ns = max(member.heard_ns for member in members)
        self._read_at, self._first_line = max((member.read_at, member.first_line) for member in members)

    def is_gone(self, member: Member) -> bool:
        """It stopped reporting, and not together with the ranks that wait."""
        watermarks = self._watermarks
        if self._first_line < member.last_line and self._read_at - member.read_at >= watermarks.grace_ns:
            return True
        if member.ended is not None:
            return member.ended in ORDERLY or not watermarks.stands_still(member) or member.ended == "error"
        if _may_be_reconnecting(self._life, member, self._watermarks):
            return False
        outlived = self._heard_ns - member.heard_ns >= watermarks.grace_ns
        return watermarks.is_silent(member) and (outlived or not watermarks.stands_still(member))

    def is_current(self, member: Member) -> bool:
        """What it last reported is no mere lag."""
        if _may_be_reconnecting(self._life, member, self._watermarks) or self._may_be_catching_up(member):
            return False
        return self._watermarks.stands_still(member) or member.heard_ns >= self._since_ns + self._watermarks.grace_ns

    def _may_be_catching_up(self, member: Member) -> bool:
        """A rank that is back sends its oldest frames first."""
        gap_ns = self._life.gap_ns
        if gap_ns is None or member.ended is not None:
            return False
        return gap_ns[1] <= member.heard_ns and self._watermarks.now_for(member) < gap_ns[1] + _BURST_NS


def _may_be_reconnecting(life: Life, member: Member, watermarks: Watermarks) -> bool:
    """It fell silent with an outage, or together with a rank that has come back since. They come one by one."""
    if member.ended is not None or member.is_mute:
        return False
    now_ns, gap_ns = watermarks.now_for(member), life.gap_ns
    # A rank that is alone in its partition leaves the same gap there by falling silent, so others must bear it out.
    start_ns, end_ns = life.outage_ns or (0, 0)
    was_held_up = member.awaited_until_ns > max(0, start_ns) and member.heard_ns < end_ns
    if was_held_up and now_ns < max(member.awaited_until_ns, end_ns + _RETURN_NS):
        return True
    return bool(gap_ns and abs(member.heard_ns - gap_ns[0]) < watermarks.silence_ns and now_ns < gap_ns[1] + _RETURN_NS)


def dated(job: Job, member: Member | None, witnessed: Summary) -> Summary:
    """A witness's first frame may not say how long it waited. Its rank's clock can tell."""
    if job.life.outage_ns is None or member is None or member.sent_at is None or witnessed.sent_ns is None:
        return witnessed
    due_ns = max(member.heard_ns, member.alive_ns) + witnessed.sent_ns - member.sent_at
    start_ns, end_ns = job.life.outage_ns
    return (
        replace(witnessed, arrived_ns=due_ns) if start_ns <= due_ns < min(end_ns, witnessed.arrived_ns) else witnessed
    )


def is_held_up(job: Job, watermarks: Watermarks) -> bool:
    """What its witnesses, or ranks that have never been heard, said in an outage may be still to come."""
    if job.life.outage_ns is None:
        return False
    may_be_witnessed = watermarks.settled_ns < job.life.outage_ns[1] + RECONNECT_NS
    return watermarks.awaits_newcomers(job) or (
        may_be_witnessed and any(m.awaits_witness for m in job.members.values())
    )


def note_overdue(job: Job, summary: Summary) -> None:
    member = job.members.get(summary.rank)
    if (
        member is not None
        and member.source == summary.source
        and job.seen.get(member.source, Seen()).last == summary.seq
    ):
        member.awaited_until_ns = (summary.outage_ns or (0, 0))[1] + _RETURN_NS
        if summary.lost_frames:
            job.life.outage_ns = summary.outage_ns


def note_gap(job: Job, member: Member, summary: Summary, watermarks: Watermarks) -> None:
    arrived_ns, was_overdue, member.awaited_until_ns = summary.arrived_ns, member.awaited_until_ns > 0, 0
    if summary.outage_ns and arrived_ns < summary.outage_ns[1]:
        job.life.outage_ns = summary.outage_ns
        if was_overdue and member.heard_ns < summary.outage_ns[0] - watermarks.silence_ns:  # since an earlier outage
            job.life.gap_ns = member.heard_ns, arrived_ns
    elif member.sent_at is not None and member.heard_ns and arrived_ns - member.heard_ns >= watermarks.silence_ns:
        job.life.gap_ns = member.heard_ns, arrived_ns
    elif not member.heard_ns and job.life.outage_ns and arrived_ns < job.life.outage_ns[1] + _RETURN_NS:
        job.life.gap_ns = (job.life.gap_ns or (0, 0))[0], arrived_ns  # It may be catching up, but never fell silent.


def note_line(job: Job, member: Member, sent_at: int) -> None:
    """A file of live frames has no log times, so its lines and their senders' clocks stand in."""
    if member.sent_at is not None:
        job.read_ns = max(job.read_ns, member.read_at + min(sent_at - member.sent_at, MAX_CLOCK_STEP_NS))
    job.lines += 1
    member.read_at, member.first_line, member.last_line = job.read_ns, member.first_line or job.lines, job.lines


def is_heard(job: Job, member: Member, watermarks: Watermarks) -> bool:
    """It has not fallen silent, in the log or in a file."""
    return not watermarks.has_vanished(member) and job.read_ns - member.read_at < watermarks.silence_ns


def is_dumped(job: Job) -> bool:
    """It is known from dumps, which come one after another and are judged once all have."""
    return any(DUMP in member.capabilities for member in islice(job.members.values(), 1))


def ranks_are_in_step(job: Job) -> bool:
    """In files that come rank by rank, one rank's present is another's past until all have been read."""
    if not job.lines or not job.running:
        return True
    members = job.members.values()
    side_by_side = max(m.first_line for m in members) < min(m.last_line for m in members)
    return len(members) >= max(job.world_size, 2) and side_by_side
