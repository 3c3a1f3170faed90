"""The state of the straggler and slow network detectors, to its stored form and back."""

from launchtree.core.compare._observations import LostTime
from launchtree.core.detect.slowness._slow_network import Transfers
from launchtree.core.detect.slowness.straggler._history import Episode, History, PastStep
from launchtree.core.storage import _job_format as stored


def save_steps(history: History) -> list[stored.PastStep]:
    def late(step: PastStep) -> dict[int, stored.LostTime]:
        return {rank: _save_lost(lost, 0, 0, 1) for rank, lost in step.late.items()} if step.late else {}

    return [stored.PastStep(s.first, s.span_ns, s.calls, s.ranks, late(s), s.number) for s in history.steps]


def save_episodes(history: History) -> dict[int, stored.Episode]:
    return {
        rank: stored.Episode(_save_lost(e, e.span_ns, e.calls, e.late_steps), e.steps, e.steps_on_time, e.gain_ns)
        for rank, e in history.episodes.items()
    }


def load_history(past: list[stored.PastStep], episodes: dict[int, stored.Episode]) -> History:
    steps = [
        PastStep(
            s.first, s.span_ns, s.calls, s.ranks, {rank: _load_lost(lost) for rank, lost in s.hits.items()}, s.number
        )
        for s in past
    ]
    return History(steps, {rank: _load_episode(episode) for rank, episode in episodes.items()})


def save_slowness(transfers: Transfers) -> stored.Episode:
    return stored.Episode(
        stored.LostTime(transfers.lost_ns, transfers.span_ns, rounds=transfers.slow_steps), 0, transfers.normal_steps
    )


def load_transfers(saved: stored.Group) -> Transfers:
    slow = saved.slow
    return Transfers(
        saved.transfers,
        saved.slow_since,
        slow.total.rounds,
        slow.total.lost_ns,
        slow.quiet,
        saved.unseen_steps,
        saved.slow_since_step,
        slow.total.span_ns,
        saved.usual_transfer_ns,
    )


def _save_lost(live: LostTime | Episode, span_ns: int, calls: int, late_steps: int) -> stored.LostTime:
    return stored.LostTime(
        live.lost_ns,
        span_ns,
        live.last,
        calls,
        late_steps,
        live.input_ns,
        live.peer_input_ns,
        live.compute_ns,
        live.peer_compute_ns,
        live.queue_excess_ns,
        int(live.launches_seen),
        live.gc_ns,
        live.peer_gc_ns,
        live.skew_ns if isinstance(live, LostTime) else 0,
    )


def _load_lost(saved: stored.LostTime) -> LostTime:
    return LostTime(
        lost_ns=saved.lost_ns,
        last=saved.last,
        input_ns=saved.input_ns,
        peer_input_ns=saved.peer_input_ns,
        compute_ns=saved.compute_ns,
        peer_compute_ns=saved.peer_compute_ns,
        queue_excess_ns=saved.queue_excess_ns,
        launches_seen=bool(saved.launches_seen),
        gc_ns=saved.gc_ns,
        peer_gc_ns=saved.peer_gc_ns,
        skew_ns=saved.skew_ns,
    )


def _load_episode(saved: stored.Episode) -> Episode:
    total = saved.total
    return Episode(
        steps=saved.length,
        late_steps=total.rounds,
        steps_on_time=saved.quiet,
        span_ns=total.span_ns,
        calls=total.calls,
        lost_ns=total.lost_ns,
        last=total.last,
        input_ns=total.input_ns,
        peer_input_ns=total.peer_input_ns,
        compute_ns=total.compute_ns,
        peer_compute_ns=total.peer_compute_ns,
        queue_excess_ns=total.queue_excess_ns,
        launches_seen=total.launches_seen,
        gc_ns=total.gc_ns,
        peer_gc_ns=total.peer_gc_ns,
        gain_ns=saved.gain_ns,
    )
