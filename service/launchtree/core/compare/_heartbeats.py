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
from launchtree.core.compare.ledger._profile import add_shared_samples
from launchtree.core.compare.life._pace import count_phase
from launchtree.core.compare.life._reports import note_start, shared_stack
from launchtree.wire._heartbeats import NEVER_PLAIN, NO_PROGRESS, ONE_GROUP, Reading, process_from, progress_from
from launchtree.wire._packing import ROW
from launchtree.wire._summaries import Heartbeats, Summary


class Unread:
    """Those that have not been applied yet."""

    def __init__(self, beats: Heartbeats, partition: int) -> None:
        self._beats, self._reading, self._partition, self._at = beats, Reading(beats), partition, 0
        columns = (beats.rank, beats.process, beats.seq, beats.arrived_ns, beats.sent_ns, beats.step, beats.progress)
        extras = zip(beats.stack, beats.samples, beats.local_rank, beats.started_ns, strict=True)
        has_extras = map((0, (), None, None).__ne__, extras)
        self._rows = list(zip(*columns, beats.busiest, beats.events, beats.step_times, has_extras, strict=True))

    def __len__(self) -> int:
        return len(self._rows) - self._at

    def take(self) -> Summary:
        self._at += 1
        return self._reading.summary_at(self._at - 1)

    def apply_some(self, job: Job, most: int, context: Context) -> Observations:
        """Up to the first that needs the general rules, or through the first that makes something due."""
        if not self._carries_on(job):
            return
        while self and self._is_repeat(job):
            self._at += 1
        beats, start, unmatched = self._beats, self._at, job.unmatched
        stop = start + min(most, len(self))
        if unmatched is None:
            stop = next((at for at in range(start, stop) if beats.row_counts[at]), stop)
        elif batches.is_full(unmatched, context, len(beats.rows) // ROW.size, len(beats.kinds)):
            return
        idle_ns = self._apply_to_members(job, stop, context)
        if not idle_ns:
            return
        stop = self._at
        ranks, arrived_ns = beats.rank[start:stop], beats.arrived_ns[start:stop]
        job.clock_ns, job.life.unheard_ns = max(job.clock_ns, *arrived_ns), None
        if beats.phase is not None:
            job.phase_heard_ns, job.pace.had_phase = arrived_ns[-1], True
        if any(samples := beats.samples[start:stop]):
            add_shared_samples(job.ledger, ranks, samples, beats.stacks)
        if unmatched is not None:
            batches.add_rows(unmatched, self._reading.calls_between(start, stop))
        yield from follow_up(job, ranks[-1], beats.step_times[stop - 1], context)
        yield Heard(ranks, arrived_ns, idle_ns)

    def _is_repeat(self, job: Job) -> bool:
        seen = job.seen.get(process_from(self._beats.process[self._at])[0])
        return seen is not None and self._beats.seq[self._at] in seen

    def _carries_on(self, job: Job) -> bool:
        beats, life = self._beats, job.life
        if job.ended or life.outcome is not None or life.joining or not NEVER_PLAIN.isdisjoint(beats.capabilities):
            return False
        is_timed = life.recorded_ns == life.own_ns or not is_replayed(job)
        return is_timed and job.live and life.started_ns > 0 and beats.world_size <= job.world_size

    def _apply_to_members(self, job: Job, stop: int, context: Context) -> list[int]:
        """Returns `Heard.idle_ns`. Flat and dense, since it sees every frame of the job.

        Most of its cost is cache misses, so it reaches as few objects of a member as it can.
        """
        members, idle, partition, steps = job.members, list[int](), self._partition, job.pace.steps
        capabilities, phase, silence_ns = self._beats.capabilities, self._beats.phase, context.watermarks.silence_ns
        for row in map(self._rows.__getitem__, range(self._at, stop)):
            rank, process, seq, arrived_ns, sent_at, step, packed, busiest, events, step_times, has_extras = row
            m = members.get(rank)
            if (
                m is None
                or (m.packed_process != process and not _recognise(job, rank, m, process))
                or (m.capabilities is not capabilities and m.capabilities != capabilities)
                or m.phase != phase
                or m.ended is not None
                or m.sent_at is None
                or not 0 <= sent_at - m.sent_at <= MAX_CLOCK_STEP_NS
                or arrived_ns - m.heard_ns >= silence_ns
                or (step is not None and step > steps)
                or (not steps and m.idle_ns >= SECOND_NS and progress_from(packed) != m.progress)  # a pause has ended
                or m.seen is None
                or m.seen.admit(seq) is None
            ):
                break
            if arrived_ns > job.heard_ns:
                job.heard_ns = arrived_ns
            if step is not None and step >= (m.step or 0):
                m.step = step
            if job.phases:
                count_phase(job, m, sent_at, phase)
                m.phase_at = m.phase_at if phase is None else sent_at
            if packed != m.packed_entries:
                _track_progress(m, packed, busiest, sent_at)
            if events:
                m.worked_at = sent_at
            m.partition, m.heard_ns, m.sent_at = partition, arrived_ns, sent_at
            m.capabilities, m.awaited_until_ns = capabilities, 0
            if has_extras:
                self._apply_extras(job, m, self._at + len(idle))
            idle_ns = sent_at - m.moved_at
            idle.append(0 if packed == NO_PROGRESS else idle_ns)
            if step_times and add_steps(job, rank, step_times, context):
                break
            if idle_ns >= SECOND_NS and not m.described:
                break
        self._at += len(idle)
        return idle

    def _apply_extras(self, job: Job, member: Member, at: int) -> None:
        beats = self._beats
        if stack := beats.stacks[beats.stack[at]]:
            member.stack = member.stack if stack == member.stack else shared_stack(job, stack)
        if beats.local_rank[at] is not None:
            member.local_rank = beats.local_rank[at]
        if beats.started_ns[at] is not None:
            note_start(job, beats.arrived_ns[at], beats.sent_ns[at], beats.started_ns[at])
        if beats.samples[at]:
            job.ledger.column_of(beats.rank[at])


def _recognise(job: Job, rank: int, member: Member, process: bytes) -> bool:
    """Never the first rank, which times a replay."""
    if rank == next(iter(job.members)) or member.ending is not None or member.note is not None:
        return False
    if (member.source, member.node, member.device, member.pod, member.pid) != process_from(process):
        return False
    member.packed_process, member.seen = process, job.seen.get(member.source)
    return True


def _track_progress(member: Member, packed: bytes, busiest: int, sent_at: int) -> None:
    """A rank that has finished further calls in its busiest group has moved, and its progress can stay unread."""
    is_further_in_same_group = member.packed_entries is not None and 0 < busiest ^ member.busiest < ONE_GROUP
    if is_further_in_same_group and member.held_in is None:
        has_moved, member.entries, member.described = True, None, False
    elif (progress := progress_from(packed)) != member.progress:
        has_moved = not still_in_main_call(member, progress)
        member.entries, member.described = progress, False
    else:
        has_moved = False
    member.packed_entries, member.busiest = packed, busiest
    if has_moved:
        member.moved_at, member.worked_at, member.stack = sent_at, sent_at, ()
