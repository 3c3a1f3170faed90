"""Applies a large job's plain heartbeats many at a time. It is what `_members.apply` does with one.

That holds while they only carry on: the same process, in the same phase, in a step that the job has reached. One that
brings anything else is left to the general rules, and a test holds both to the same state.
"""

from launchtree.core._limits import MAX_CLOCK_STEP_NS, SECOND_NS
from launchtree.core.compare._context import Context
from launchtree.core.compare._job import Job, Member
from launchtree.core.compare._members import follow_up, still_in_main_call
from launchtree.core.compare._observations import Heard, Observations
from launchtree.core.compare.columns import _batches as batches
from launchtree.core.compare.ledger._entries import add_steps, is_replayed
from launchtree.core.compare.ledger._profile import add_samples
from launchtree.core.compare.life._pace import count_phase
from launchtree.core.compare.life._reports import note_start, shared_stack
from launchtree.wire._heartbeats import NEVER_PLAIN, NO_PROGRESS, calls_between, progress_from, samples_at, summary_at
from launchtree.wire._packing import ROW
from launchtree.wire._summaries import Heartbeats, Summary


class Unread:
    """Those that have not been applied yet."""

    def __init__(self, beats: Heartbeats, partition: int) -> None:
        self._beats, self._partition, self._at = beats, partition, 0

    def __len__(self) -> int:
        return len(self._beats.rank) - self._at

    def take(self) -> Summary:
        self._at += 1
        return summary_at(self._beats, self._at - 1)

    def apply_some(self, job: Job, most: int, context: Context) -> Observations:
        """Up to the first that needs the general rules, or through the first that makes something due."""
        if job.unmatched is None or not self._carries_on(job):
            return
        while self and self._is_repeat(job):
            self._at += 1
        beats, start = self._beats, self._at
        if batches.is_full(job.unmatched, context, len(beats.rows) // ROW.size, len(beats.kinds)):
            return
        idle_ns = self._apply_to_members(job, start + min(most, len(self)), context)
        if not idle_ns:
            return
        stop = self._at
        ranks, arrived_ns = beats.rank[start:stop], beats.arrived_ns[start:stop]
        job.clock_ns, job.life.unheard_ns = max(job.clock_ns, *arrived_ns), None
        if beats.phase is not None:
            job.phase_heard_ns, job.pace.had_phase = arrived_ns[-1], True
        batches.add_rows(job.unmatched, calls_between(beats, start, stop))
        yield from follow_up(job, ranks[-1], beats.step_times[stop - 1], context)
        yield Heard(ranks, arrived_ns, idle_ns)

    def _is_repeat(self, job: Job) -> bool:
        seen, seq = job.seen.get(self._beats.process[self._at][0]), self._beats.seq[self._at]
        return seen is not None and any(first <= seq <= last for first, last in seen.ranges)

    def _carries_on(self, job: Job) -> bool:
        beats, life = self._beats, job.life
        if job.ended or life.outcome is not None or life.joining or not NEVER_PLAIN.isdisjoint(beats.capabilities):
            return False
        is_timed = life.recorded_ns == life.own_ns or not is_replayed(job)
        return is_timed and job.live and beats.world_size <= job.world_size

    def _apply_to_members(self, job: Job, stop: int, context: Context) -> list[int]:
        """Returns `Heard.idle_ns`. Flat and dense, since it sees every frame of the job."""
        beats, members, idle = self._beats, job.members, list[int]()
        first_rank, steps, silence_ns = next(iter(members)), job.pace.steps, context.watermarks.silence_ns
        usual = beats.capabilities, beats.phase, None, None, None
        for at in range(self._at, stop):
            rank, arrived_ns, sent_at, step = beats.rank[at], beats.arrived_ns[at], beats.sent_ns[at], beats.step[at]
            m = members.get(rank)
            if (
                m is None
                or rank == first_rank  # It times a replay.
                or (m.source, m.node, m.device, m.pod, m.pid) != beats.process[at]
                or (m.capabilities, m.phase, m.ended, m.ending, m.note) != usual
                or m.sent_at is None
                or not 0 <= sent_at - m.sent_at <= MAX_CLOCK_STEP_NS
                or arrived_ns - m.heard_ns >= silence_ns
                or (step is not None and step > steps)
                or (seen := job.seen.get(m.source)) is None
                or seen.admit(beats.seq[at]) is None
            ):
                break
            self._at = at + 1
            if arrived_ns > job.heard_ns:
                job.heard_ns = arrived_ns
            if step is not None and step >= (m.step or 0):
                m.step = step
            if job.phases:
                count_phase(job, m, sent_at, m.phase)
                m.phase_at = m.phase_at if m.phase is None else sent_at
            if (packed := beats.progress[at]) != m.packed_entries:
                _track_progress(m, packed, beats.busiest[at], sent_at)
            if beats.events[at]:
                m.worked_at = sent_at
            m.partition, m.heard_ns, m.sent_at, m.awaited_until_ns = self._partition, arrived_ns, sent_at, 0
            if stack := beats.stacks[beats.stack[at]]:
                m.stack = m.stack if stack == m.stack else shared_stack(job, stack)
            if beats.local_rank[at] is not None:
                m.local_rank = beats.local_rank[at]
            if beats.started_ns[at] is not None:
                note_start(job, arrived_ns, sent_at, beats.started_ns[at])
            if beats.samples[at]:
                add_samples(job.ledger, rank, samples_at(beats, at))
            idle_ns = sent_at - m.moved_at
            idle.append(0 if packed == NO_PROGRESS else idle_ns)
            if beats.step_times[at] and add_steps(job, rank, beats.step_times[at], context):
                break
            if idle_ns >= SECOND_NS and not m.described:
                break
        return idle


def _track_progress(member: Member, packed: bytes, busiest: tuple[str | None, int], sent_at: int) -> None:
    """A rank that has finished further calls in its busiest group has moved, and its progress can stay unread."""
    (group, finished), before = busiest, member.busiest
    if member.held_in is None and member.packed_entries is not None and group == before[0] and finished != before[1]:
        has_moved, member.entries, member.described = True, None, False
    elif (progress := progress_from(packed)) != member.progress:
        has_moved = not still_in_main_call(member, progress)
        member.entries, member.described = progress, False
    else:
        has_moved = False
    member.packed_entries, member.busiest = packed, busiest
    if has_moved:
        member.moved_at, member.worked_at, member.stack = sent_at, sent_at, ()
