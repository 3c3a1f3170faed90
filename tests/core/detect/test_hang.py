"""Hangs as the live service sees them: with log times, partitions and watermarks."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from launchtree.simulation._faults import PAUSES, Fault
from launchtree.simulation._scenario import Checkpoints, Restart
from tests.core.making import SECOND
from tests.core.stages import Cluster, at, beats, job
from tests.running import run_frames

STOPPAGES = {
    "hang": ([1], "not_entered"),
    "silent": ([1], "silent"),
    "transfer": ([], "in_transfer"),
    "stall": ([], "all_stalled"),
}


@pytest.mark.parametrize("kind", STOPPAGES)
@pytest.mark.parametrize("layout", [{}, {"ranks": 8, "tensor_parallel": 2, "pipeline_parallel": 2}], ids=["flat", "3d"])
@pytest.mark.parametrize("delivery", [{}, {"lag": 60, "after": 90}, {"speed": 1000}, {"twice": True}], ids=str)
def test_a_hang_names_its_root_however_the_frames_are_delivered(kind, layout, delivery):
    resolution = "job_ended" if "after" in delivery else None  # by then all its ranks have long been silent
    assert Cluster(job(Fault(kind, 1), **layout), **delivery).found == [("hang", *STOPPAGES[kind], resolution)]


@pytest.mark.parametrize("kind", STOPPAGES)
def test_a_hang_opens_just_after_its_threshold_and_resolves_when_the_job_goes_on(kind):
    frames = list(job(Fault(kind, 1, seconds=20)))
    cluster = Cluster(frames)
    assert cluster.found == [("hang", *STOPPAGES[kind], "recovered")]
    worked = [time / SECOND for time, one in frames if one.events and one.rank == 0]
    stopped = next(before for before, after in pairwise(worked) if after - before > 15)
    assert 9.5 <= next(iter(cluster.opened.values())) - stopped <= 12
    (in_file,) = run_frames(one for _, one in frames)[0].report().findings
    assert (in_file.ranks, in_file.cause, in_file.resolution) == (*STOPPAGES[kind], "recovered")


@pytest.mark.parametrize("delivery", [{}, {"lag": 60, "after": 90}, {"speed": 1000}], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"steps": 150},
        {"checkpoints": Checkpoints(5, 200, True)},
        {"checkpoints": Checkpoints(5, 200, False)},
        {"restart": Restart(5, None, 40)},
        {"restart": Restart(5, "error", 3)},
        {"lost_frames": 0.05, "steps": 60},
    ],
    ids=str,
)
def test_lag_replays_phases_restarts_and_the_end_are_no_hang(options, delivery):
    cluster = Cluster(job(**options), **delivery)
    assert cluster.found == []
    assert cluster.stage2.running() == [] or "lost_frames" in options
    assert "late_call" not in cluster.tallies.dropped()


def through_an_outage(timed, begin, back):
    """Each rank's frames wait in its producer from `begin` until it is `back`, both in seconds."""
    held = ((back[one.rank] * SECOND if begin < at / SECOND < back[one.rank] else at, one) for at, one in timed)
    return sorted(held, key=lambda pair: pair[0])


@pytest.mark.parametrize("lag", [0, 30])
@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("begin", [2, 6, 14])
def test_ranks_that_come_back_one_by_one_after_an_outage_are_not_silent(begin, first, lag):
    """Only rank 0 declares the checkpoint, so the others' waiting has no excuse until it is heard."""
    back = [20 + 9 * ((rank - first) % 4) for rank in range(4)]
    timed = through_an_outage(job(steps=30, checkpoints=Checkpoints(10, 30, False)), begin, back)
    assert Cluster(timed, outage=(begin, 20), lag=lag, after=60).found == []


def test_a_rank_that_does_not_come_back_from_an_outage_is_silent_a_minute_later():
    timed = through_an_outage(job(Fault("silent", 1, start=6), tail_seconds=120), 3, [20] * 4)
    cluster = Cluster([(at, one) for at, one in timed if one.rank != 1 or at <= 3 * SECOND], outage=(3, 20))
    assert [found[:3] for found in cluster.found] == [("hang", [1], "silent")]
    assert list(cluster.opened.values()) == [pytest.approx(80, abs=1)]


def test_a_hang_turns_critical_and_a_phase_has_its_own_limit():
    def run(phase, **thresholds):
        frames = beats(
            100, rank0=lambda _: {"progress": [at(4, 4)], "phase": phase}, rank1=lambda _: {"progress": [at(5, 4)]}
        )
        return [(finding.ranks, finding.severity) for finding in Cluster(frames, after=0, **thresholds).findings]

    assert run(None) == run("train") == run("checkpoint", phase_seconds=60) == [([0], "warning")]
    assert run(None, critical_seconds=60) == [([0], "critical")]
    assert run("checkpoint") == []


def test_a_rank_that_exits_early_or_is_busy_elsewhere_is_named():
    waiting = {"progress": [at(5, 4)]}
    left = beats(
        30, rank0=lambda _: waiting, rank1=lambda t: {"progress": [at(4, 4)], "ended": "exit"} if t == 0 else None
    )
    busy = beats(30, rank0=lambda _: waiting, rank1=lambda t: {"progress": [at(4, 4), at(int(t), int(t), "other")]})
    assert Cluster(left).found == Cluster(busy).found == [("hang", [1], "not_entered", None)]


def test_ranks_that_never_reported_are_not_accused():
    (finding,) = Cluster(beats(30, rank0=lambda _: {"progress": [at(5, 4, group_size=8)]})).findings
    assert (finding.ranks, "7 of its 8 ranks do not report" in finding.summary) == ([], True)


def test_a_receive_that_is_posted_early_and_a_clock_that_is_set_are_no_hang():
    def pending(t):
        return {"progress": [at(int(t), int(t)), at(0, None, op="recv", peer=1, since_ns=0)]}

    assert Cluster(beats(60, rank0=pending, rank1=lambda t: {"progress": [at(int(t), int(t))]})).found == []
    frames = beats(8, rank0=lambda _: {"progress": [at(5, 4)]}, rank1=lambda _: {"progress": [at(4, 4)]})
    assert (
        Cluster([(time, replace(one, sent_ns=time + 3600 * SECOND * (one.seq > 3))) for time, one in frames]).found
        == []
    )


def test_a_job_whose_steps_are_long_stops_being_called_stalled():
    def slow(t):
        return {"progress": [at(int(t // 15), int(t // 15))]}

    assert len(Cluster(beats(300, rank0=slow, rank1=slow), after=0).findings) == 3


@pytest.mark.parametrize("kind", ["hang", "silent", "transfer"])
def test_a_file_that_comes_rank_by_rank_gives_the_same_hang(kind):
    frames = sorted((one for _, one in job(Fault(kind, 1))), key=lambda one: one.rank)
    assert [(f.ranks, f.cause) for f in run_frames(frames)[0].report().findings] == [STOPPAGES[kind]]


def test_a_side_group_hides_no_hang_and_a_background_barrier_makes_none():
    def run(main, side):
        def state(rank):
            return lambda t: {"progress": [main(rank, int(t)), side(rank, int(t))]}

        return Cluster(beats(60, rank0=state(0), rank1=state(1)), after=0).found

    assert run(lambda rank, t: at(50 - rank, 49), lambda _, t: at(t, t, "side")) == [("hang", [1], "not_entered", None)]
    assert run(lambda _, t: at(50 + t, 50 + t), lambda rank, t: at(3 - rank, 2, "side")) == []


def test_a_rank_that_misses_the_first_collective_is_named_and_its_death_is_noted():
    frames = beats(
        60, rank0=lambda _: {"progress": [at(0, None, group_size=None)]}, rank1=lambda t: {} if t < 30 else None
    )
    assert Cluster(frames, after=0).found == [("hang", [1], "silent", None)]


def test_a_hang_has_its_step_its_process_and_the_culprits_stack_before_the_one_that_its_peers_share():
    (finding,) = Cluster(job(Fault("hang", 1, start=5))).findings
    assert (finding.step, [(p.rank, p.node, p.pid, p.device) for p in finding.processes]) == (
        5,
        [(1, "node-0", 4100, "1")],
    )
    assert [(stack.ranks, stack.frames[-1].function) for stack in finding.stacks] == [
        ([1], "next_batch"),
        ([0, 2, 3], "backward"),
    ]
    assert finding.summary.endswith("rank 1 is at data.py:17 in next_batch")


@pytest.mark.parametrize("delivery", [{}, {"lag": 60, "after": 90}], ids=str)
@pytest.mark.parametrize("layout", [{}, {"ranks": 8, "pipeline_parallel": 4}], ids=["flat", "pipeline"])
@pytest.mark.parametrize("kind", PAUSES)
def test_a_phase_is_no_hang_until_it_passes_its_own_limit(kind, layout, delivery):
    frames = list(job(Fault(kind, 1, seconds=90), **layout))
    cluster = Cluster(frames, **delivery)
    assert (cluster.found, cluster.states) == ([], ["finished"])
    assert cluster.tallies.jobs["simulated"].caused_ns.get(1, 0) < SECOND
    assert Cluster(frames, phase_seconds=60).found == [("hang", [1], "not_entered", "recovered")]


def test_the_ranks_that_wait_for_a_checkpoint_count_towards_its_time():
    (attempt,) = Cluster(job(Fault("checkpoint", 1, seconds=90))).attempts
    assert attempt.time_ns["checkpoint"] == pytest.approx(90 * SECOND, abs=2 * SECOND)


@pytest.mark.parametrize(("step_seconds", "threshold"), [(0.5, 10), (16, 48)])
def test_the_threshold_is_three_steps_and_no_less_than_its_floor(step_seconds, threshold):
    def found(seconds):
        return Cluster(job(Fault("hang", 1, seconds=seconds), step_seconds=step_seconds, jitter=0)).found

    assert (found(threshold - step_seconds - 2), len(found(threshold + step_seconds + 2))) == ([], 1)


def test_neither_a_checkpoint_nor_one_hang_raises_the_threshold():
    faults = Fault("hang", 1, start=4, seconds=40), Fault("hang", 2, start=9, seconds=13)
    cluster = Cluster(job(*faults, checkpoints=Checkpoints(3, 60, False)))
    assert [ranks for _, ranks, *_ in cluster.found] == [[1], [2]]


@pytest.mark.parametrize("seconds", [9, 11, 14, 25])
@pytest.mark.parametrize("rank", [0, 3, 7])
def test_a_pipeline_that_fills_again_accuses_nobody_new(rank, seconds):
    frames = job(Fault("hang", rank, seconds=seconds), ranks=8, pipeline_parallel=8, steps=8, step_seconds=3)
    assert [ranks for _, ranks, *_ in Cluster(frames).found] in ([[[rank]]] if seconds > 12 else [[], [[rank]]])


@pytest.mark.parametrize("delivery", [{}, {"lag": 60}, {"twice": True}], ids=str)
def test_a_rank_that_does_not_join_is_named_after_the_start_threshold_and_not_before(delivery):
    def run(seconds, after=20):
        return Cluster(
            job(Fault("not_started", 1, seconds=seconds), steps=2), after=after, start_seconds=100, **delivery
        )

    cluster = run(90, 90)
    assert (cluster.found, cluster.states) == ([], ["finished"])
    cluster = run(200, 90)
    assert (cluster.found, cluster.states) == ([("hang", [1], "not_started", "recovered")], ["finished"])
    cluster = run(float("inf"), 0)
    assert (cluster.found, cluster.states) == ([("hang", [1], "not_started", None)], ["starting"])
    assert [stack.ranks for stack in cluster.findings[0].stacks] == [[1], [0, 2, 3]]


def test_before_its_first_step_a_job_has_the_start_threshold_and_a_rank_that_never_came_has_not_started():
    def run(seconds, *, third):
        waiting = {"progress": [at(0, None, group_size=3)], "capabilities": ("phases",)}
        frames = beats(seconds, rank0=lambda _: waiting, rank1=lambda _: waiting, rank2=lambda _: third)
        return Cluster(frames, after=0, start_seconds=100).found

    assert run(90, third=None) == run(90, third={}) == []
    assert run(110, third=None) == [("hang", [2], "not_started", None)]
    assert run(110, third={}) == [("hang", [2], "not_entered", None)]


@pytest.mark.parametrize(("phase", "found"), [(None, [("hang", [], "all_stalled", None)]), ("checkpoint", [])])
def test_ranks_that_all_hold_the_gil_are_stuck_or_saving_and_not_lost(phase, found):
    def own(t):
        return {"progress": [at(5, 4)], "capabilities": ("witnessed",)} if t < 2 else None

    said = {"capabilities": ("witness",), "note": "it holds the GIL", "phase": phase}
    witnesses = beats(100, rank0=lambda t: said if t > 3 else None, rank1=lambda t: said if t > 3 else None)
    frames = [(time, replace(one, source=f"{one.source}/witness")) for time, one in witnesses]
    cluster = Cluster([*beats(2, rank0=own, rank1=own), *frames], after=0)
    assert (cluster.found, cluster.attempts[0].ended_ns) == (found, None)


@pytest.mark.parametrize("seed", range(8))
def test_a_checkpoint_does_not_raise_the_threshold_where_a_frame_holds_several_steps(seed):
    options = {"steps": 25, "step_seconds": 0.2, "checkpoints": Checkpoints(14), "seed": seed}
    assert Cluster(job(Fault("hang", 0, start=20), **options), after=0).found == [("hang", [0], "not_entered", None)]


def behind(frames, rank):
    """From when the job stands still, that rank's host has queued the calls that its device does not get to."""
    since_ns = None
    for time, one in frames:
        if one.rank == rank and one.stack:
            since_ns = since_ns or one.sent_ns
            queued = [
                replace(e, entered=e.finished + 2, unreached=e.finished + 1, since_ns=since_ns) for e in one.progress
            ]
            one = replace(one, progress=queued)
        yield time, one


def test_a_rank_whose_device_has_not_reached_the_call_is_named():
    (finding,) = Cluster(behind(job(Fault("hang", 1)), 1)).findings
    assert (finding.kind, finding.ranks, finding.cause) == ("hang", [1], "not_entered")
    assert "rank 1 has queued it, but the device has not reached it" in finding.summary.replace(" on node-0", "")


def test_a_device_that_is_behind_is_not_named_beside_a_host_that_is_stuck():
    assert Cluster(behind(job(Fault("hang", 1)), 2)).found == [("hang", [1], "not_entered", None)]
