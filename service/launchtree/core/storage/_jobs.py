"""An attempt's state as bytes, and back. Restored, it goes on exactly as it would have."""

from collections.abc import Callable

import msgspec

from launchtree.core._seen import Seen
from launchtree.core.compare._job import Group, GroupStep, Job, Lateness, Life, Match, Member, Pace
from launchtree.core.compare._presence import Watermarks
from launchtree.core.compare._rows import PackedMarks
from launchtree.core.compare._table import Ledger
from launchtree.core.detect._findings import Findings
from launchtree.core.detect._tensor_changed import TensorChanged
from launchtree.core.detect.hang._detector import Hang
from launchtree.core.detect.slowness._slow_network import SlowNetwork, Transfers
from launchtree.core.detect.slowness.straggler._detector import Straggler
from launchtree.core.detect.slowness.straggler._history import History
from launchtree.core.storage import _detectors as detectors
from launchtree.core.storage import _job_format as stored
from launchtree.core.storage._ledgers import load_arrivals, load_ledger, save_arrivals, save_ledger
from launchtree.core.storage._lives import load_life, load_pace, save_life, save_pace
from launchtree.core.storage._migrations import migrate
from launchtree.core.storage._rows import load_calls, load_unmatched, save_calls, save_unmatched
from launchtree.wire._endings import Stack
from launchtree.wire._unreached import short_rows, unreached_of, with_unreached

_decode = msgspec.msgpack.Decoder(stored.Job).decode
_TENSOR = f"{TensorChanged.kind}:"


def save_clock(watermarks: Watermarks, looked_ns: int) -> bytes:
    return msgspec.msgpack.encode((watermarks.by_partition, watermarks.settled_ns, looked_ns))


def load_clock(data: bytes, watermarks: Watermarks) -> int:
    """Returns when the jobs were last looked at."""
    clock: stored.Clock = msgspec.msgpack.decode(data, type=stored.Clock)
    watermarks.by_partition, watermarks.settled_ns, looked_ns = clock
    return looked_ns


def save_job(findings: Findings) -> bytes:
    job, hang, straggler = findings.job, findings.detector(Hang), findings.detector(Straggler)
    histories, transfers = straggler.groups, findings.detector(SlowNetwork).groups
    stacks = {stack: at for at, stack in enumerate(dict.fromkeys(m.stack for m in job.members.values() if m.stack))}
    state = stored.Job(
        name=job.name,
        attempt=job.attempt,
        created_ns=job.created_ns,
        heard_ns=job.heard_ns,
        clock_ns=job.clock_ns,
        read_ns=job.read_ns,
        live=job.live,
        beside_live=job.beside_live,
        ended=job.ended,
        world_size=job.world_size,
        lost_frames=job.lost_frames,
        replaced=job.replaced,
        running=job.running,
        open_calls=job.open_calls,
        unmatched=None if job.unmatched is None else save_unmatched(job.unmatched),
        pipelines=job.pipelines,
        unknown_peers=job.unknown_peers,
        phase_heard_ns=job.phase_heard_ns,
        lines=job.lines,
        pace=save_pace(job.pace),
        life=save_life(job.life),
        phases=job.phases,
        stacks=list(stacks),
        ledger=save_ledger(job.ledger),
        late_steps=stored.LateSteps(
            detectors.save_steps(straggler.ledger),
            detectors.save_episodes(straggler.ledger),
            save_arrivals(straggler.arrivals),
        ),
        seen={source: stored.Seen(seen.ranges, seen.last) for source, seen in job.seen.items()},
        members={
            rank: _save_member(member, job.latest_waits.get(rank), hang.stalled.get(rank), stacks)
            for rank, member in job.members.items()
        },
        groups=job.memberships,
        lanes={
            key: _save_group(group, histories.get(key) or History(), transfers.get(key) or Transfers())
            for key, group in job.groups.items()
        },
        findings={f"{kind}:{subject}": finding for (kind, subject), finding in findings.open.items()},
        published_ns=findings.published_ns,
        stalled=set(hang.stalled),
        unchecked=hang.unchecked,
        hang_witnesses=hang.waiters,
        hang_why=hang.why,
        pauses_ns=hang.pauses_ns,
        suspects=straggler.suspects,
        tensors_changed_ns={_TENSOR + key: ns for key, ns in findings.detector(TensorChanged).changed_ns.items()},
        detectors={detector.kind: data for detector in findings.detectors if (data := detector.save())},
    )
    return msgspec.msgpack.encode(state)


def load_job(data: bytes, new_findings: Callable[[Job], Findings]) -> Findings:
    """Raises ValueError or LookupError for bytes that are no such state."""
    saved = _decode(data)
    job = Job(
        name=saved.name,
        attempt=saved.attempt,
        created_ns=saved.created_ns,
        heard_ns=saved.heard_ns,
        clock_ns=saved.clock_ns,
        read_ns=saved.read_ns,
        live=saved.live,
        beside_live=saved.beside_live,
        ended=saved.ended,
        world_size=saved.world_size,
        lost_frames=saved.lost_frames,
        replaced=saved.replaced,
        running=saved.running,
        open_calls=saved.open_calls,
        unmatched=load_unmatched(saved.unmatched) if saved.unmatched else None,
        pipelines=saved.pipelines,
        unknown_peers=saved.unknown_peers,
        phase_heard_ns=saved.phase_heard_ns,
        lines=saved.lines,
        pace=load_pace(saved.pace) if saved.pace else Pace(),
        life=load_life(saved.life) if saved.life else Life(),
        phases=saved.phases,
        ledger=load_ledger(saved.ledger) if saved.ledger else Ledger(),
        seen={source: Seen(seen.ranges, seen.last) for source, seen in saved.seen.items()},
        members={rank: _load_member(member, saved.stacks) for rank, member in saved.members.items()},
        memberships=saved.groups,
        groups={key: _load_group(group, captured=key[1]) for key, group in saved.lanes.items()},
    )
    for rank, member in saved.members.items():
        job.latest_waits.set(rank, member.waited_from_at, member.waited_at)
    migrate(saved, job)
    findings = new_findings(job)
    findings.published_ns = saved.published_ns
    for key, finding in saved.findings.items():
        findings.hold(key.removeprefix(f"{finding.kind}:"), finding)
    _load_detectors(saved, findings)
    return findings


def _load_detectors(saved: stored.Job, findings: Findings) -> None:
    hang, straggler = findings.detector(Hang), findings.detector(Straggler)
    hang.stalled = {rank: saved.members[rank].stalled_ns or 0 for rank in saved.stalled}
    hang.unchecked, hang.pauses_ns = saved.unchecked, saved.pauses_ns
    hang.waiters, hang.why = saved.hang_witnesses, saved.hang_why
    straggler.groups = {key: detectors.load_history(g.verdicts, g.stragglers) for key, g in saved.lanes.items()}
    if late := saved.late_steps:
        straggler.ledger = detectors.load_history(late.steps, late.episodes)
        straggler.arrivals = load_arrivals(late.arrivals)
    straggler.suspects = saved.suspects
    findings.detector(SlowNetwork).groups = {key: detectors.load_transfers(g) for key, g in saved.lanes.items()}
    changed_ns = {key.removeprefix(_TENSOR): ns for key, ns in saved.tensors_changed_ns.items()}
    findings.detector(TensorChanged).changed_ns = changed_ns
    for detector in findings.detectors:
        if saved.detectors and detector.kind in saved.detectors:
            detector.restore(saved.detectors[detector.kind])


def _save_member(
    live: Member, latest_wait: tuple[int, int], stalled_ns: int | None, stacks: dict[Stack, int]
) -> stored.Member:
    return stored.Member(
        source=live.source,
        partition=live.partition,
        heard_ns=live.heard_ns,
        node=live.node,
        device=live.device,
        capabilities=live.capabilities,
        phase=live.phase,
        ended=live.ended,
        progress=short_rows(live.progress),
        unreached=unreached_of(live.progress),
        sent_at=live.sent_at,
        moved_at=live.moved_at,
        worked_at=live.worked_at,
        read_at=live.read_at,
        described=live.described,
        waited_at=latest_wait[1],
        caused_ns=live.caused_ns,
        held_in=live.held_in,
        first_line=live.first_line,
        last_line=live.last_line,
        waited_from_at=latest_wait[0],
        stalled_ns=stalled_ns,
        stack=stacks.get(live.stack),
        pod=live.pod,
        pid=live.pid,
        local_rank=live.local_rank,
        step=live.step,
        phase_at=live.phase_at,
        note=live.note,
        alive_ns=live.alive_ns,
        ending=live.ending,
        ending_ns=live.ending_ns,
        gone_ns=live.gone_ns,
        awaited_until_ns=live.awaited_until_ns,
    )


def _load_member(saved: stored.Member, stacks: list[Stack]) -> Member:
    return Member(
        source=saved.source,
        partition=saved.partition,
        heard_ns=saved.heard_ns,
        node=saved.node,
        device=saved.device,
        capabilities=saved.capabilities,
        phase=saved.phase,
        ended=saved.ended,
        entries=with_unreached(saved.progress, saved.unreached),
        sent_at=saved.sent_at,
        moved_at=saved.moved_at,
        worked_at=saved.worked_at,
        read_at=saved.read_at,
        described=saved.described,
        caused_ns=saved.caused_ns,
        held_in=saved.held_in,
        first_line=saved.first_line,
        last_line=saved.last_line,
        stack=() if saved.stack is None else stacks[saved.stack],
        pod=saved.pod,
        pid=saved.pid,
        local_rank=saved.local_rank,
        step=saved.step,
        phase_at=saved.phase_at,
        note=saved.note,
        alive_ns=saved.alive_ns,
        ending=saved.ending,
        ending_ns=saved.ending_ns,
        gone_ns=saved.gone_ns,
        awaited_until_ns=saved.awaited_until_ns,
    )


def _save_group(live: Group, history: History, transfers: Transfers) -> stored.Group:
    marks = save_calls(live.marks.calls) if type(live.marks) is PackedMarks else None
    return stored.Group(
        group=live.name,
        created_ns=live.created_ns,
        size=live.size,
        order=live.order,
        closed=live.closed,
        reached=live.reached,
        disputed=live.disputed,
        agreed=live.agreed,
        counts=live.counts,
        dtypes=live.dtypes,
        has_steps=live.has_steps,
        marks={} if marks else dict(live.marks),
        caused_ns=live.caused_ns,
        open={number: stored.Match(m.calls, m.finished, m.disputed_ns) for number, m in live.open.items()},
        round=_save_step(live.step, marks),
        verdicts=detectors.save_steps(history),
        stragglers=detectors.save_episodes(history),
        transfers=transfers.baselines,
        slow=detectors.save_slowness(transfers),
        slow_since=transfers.since,
        unseen_steps=transfers.unseen_steps,
        slow_since_step=transfers.since_step,
        usual_transfer_ns=transfers.usual_transfer_ns,
    )


def _load_group(saved: stored.Group, *, captured: bool) -> Group:
    step, marks = _load_step(saved.round), saved.round.packed_marks
    return Group(
        name=saved.group,
        captured=captured,
        created_ns=saved.created_ns,
        size=saved.size,
        order=saved.order,
        closed=saved.closed,
        reached=saved.reached,
        disputed=saved.disputed,
        agreed=saved.agreed,
        counts=saved.counts,
        dtypes=saved.dtypes,
        has_steps=saved.has_steps,
        marks=PackedMarks(load_calls(marks, step.latest)) if marks else saved.marks,
        caused_ns=saved.caused_ns,
        open={number: Match(m.calls, m.finished, m.disputed_ns) for number, m in saved.open.items()},
        step=step,
    )


def _save_step(live: GroupStep, marks: stored.PackedCalls | None) -> stored.GroupStep:
    worst, latest = save_calls(live.worst), save_calls(live.latest)
    late = {
        rank: stored.Lateness(
            e.until_at, e.union_ns, e.blocking_ns, e.most_ns, e.queue_excess_ns, e.last, e.step_ns, e.earlier_ns
        )
        for rank, e in live.late.items()
    }
    return stored.GroupStep(
        first=live.first,
        began_at=dict(live.began_at),
        matches=live.matches,
        ops=live.ops,
        signatures=live.signatures,
        bytes=live.bytes,
        transfers=live.transfers,
        worst={} if worst else dict(live.worst),
        worst_ns=live.worst_ns,
        latest={} if latest else dict(live.latest),
        packed_worst=worst,
        packed_latest=latest,
        packed_marks=marks,
        number=live.number,
        late=late,
    )


def _load_step(saved: stored.GroupStep) -> GroupStep:
    late = {
        rank: Lateness(
            e.until_at, e.union_ns, e.blocking_ns, e.most_ns, e.queue_excess_ns, e.last, e.step_ns, e.earlier_ns
        )
        for rank, e in saved.late.items()
    }
    return GroupStep(
        first=saved.first,
        began_at=saved.began_at,
        matches=saved.matches,
        ops=saved.ops,
        signatures=saved.signatures,
        bytes=saved.bytes,
        transfers=saved.transfers,
        worst=load_calls(saved.packed_worst) if saved.packed_worst else saved.worst,
        worst_ns=saved.worst_ns,
        latest=load_calls(saved.packed_latest) if saved.packed_latest else saved.latest,
        number=saved.number,
        late=late,
    )
