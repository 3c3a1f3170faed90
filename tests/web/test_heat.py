import pytest

from launchtree.core.compare._job import Job
from launchtree.core.measure._heat import MAX_COLUMNS, Heat
from launchtree.core.views._job_life import life_of
from launchtree.core.views.history._heat_grid import heat_grid
from launchtree.importers._paths import read_paths
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.web._heat_map import heat_map
from launchtree.wire._summaries import Call
from tests.core.making import SECOND
from tests.running import RECORDED, run_frames


def add(heat, end_ns, waits, *, live=True):
    """One collective with no transfer time. Each rank's clock is an hour ahead of the one before."""
    calls = {
        rank: Call("g", 0, 0, None, None, None, None, False, False, False, rank * 3600 * SECOND + end_ns - wait, wait)
        for rank, wait in waits.items()
    }
    _, _, until_ns = heat.place(calls, 0, live)
    for rank, wait in waits.items():
        heat.spread(rank, until_ns, wait)


def row(heat, rank):
    return [column[heat.slots.by_rank[rank]] for column in heat.columns]


def test_a_simulated_jobs_heat_adds_up_to_each_ranks_waiting_and_shows_when_the_fault_began():
    engine, _ = run_frames(simulate(Scenario(8, 30, (parse_fault("input:5:start=15"),))))
    tally = engine.tallies.jobs["simulated"]
    (heat,) = tally.heats.values()
    assert {rank: sum(row(heat, rank)) for rank in range(8)} == pytest.approx(tally.waited_ns, rel=1e-3)
    third = len(heat.columns) // 3
    assert sum(row(heat, 0)[-third:]) > 3 * max(sum(row(heat, 0)[:third]), sum(row(heat, 5)[-third:]))


def test_a_long_wait_is_spread_over_its_columns():
    heat = Heat()
    add(heat, 0, {0: 0, 1: 0})
    add(heat, 60 * SECOND, {0: 0, 1: 50 * SECOND})
    assert max(row(heat, 1)) == pytest.approx(heat.width_ns)
    assert sum(row(heat, 1)) == pytest.approx(50 * SECOND)


@pytest.mark.parametrize(("live", "kept"), [(True, 21), (False, 600)])
def test_a_live_job_keeps_its_last_twenty_minutes_and_a_recording_all(live, kept):
    heat = Heat()
    for minute in range(600):
        add(heat, minute * 60 * SECOND, {0: 0, 1: SECOND}, live=live)
    assert len(heat.columns) <= MAX_COLUMNS
    assert sum(row(heat, 1)) == pytest.approx(kept * SECOND, rel=1e-3)


def test_the_map_goes_on_after_a_wild_timestamp():
    heat = Heat()
    for end_ns in (0, 2**62, 10 * SECOND, 20 * SECOND, 30 * SECOND):
        add(heat, end_ns, {0: 0, 1: SECOND})
    assert sum(row(heat, 1)) == pytest.approx(4 * SECOND)


def test_a_rank_that_joins_late_takes_its_time_from_a_peer():
    heat = Heat()
    add(heat, 0, {0: 0, 1: 0})
    add(heat, 9 * SECOND, {2: SECOND, 1: SECOND, 0: 0})
    assert row(heat, 2) == row(heat, 1)


@pytest.mark.parametrize(("culprits", "band"), [([], (608, 623)), ([617], (617, 617))])
def test_the_one_slow_rank_of_1024_shows_whether_or_not_it_is_accused(culprits, band):
    heat = Heat()
    for step in range(10):
        add(heat, step * SECOND, {rank: 0 if rank == 617 else SECOND // 3 for rank in range(1024)})
        heat.blame({617: SECOND // 3}, SECOND, None)
    rows = heat_grid(Job("job", "", 0), heat, culprits, SECOND).rows
    assert len(rows) < 70
    assert [((row.first, row.last), row.marked) for row in rows if row.waited < 0.3] == [(band, bool(culprits))]
    assert [(row.first, row.last) for row in rows if row.caused] == [band]


def grid_of(frames):
    engine, _ = run_frames(frames)
    (job,) = engine.tallies.jobs
    return life_of(engine.cluster(), job).heat, {row.rank: row.caused_wait_ns for row in engine.report().ranks}


@pytest.mark.parametrize("shape", [{}, {"pipeline_parallel": 2, "tensor_parallel": 2}], ids=["plain", "pipeline"])
def test_the_strong_colour_is_the_culprits_from_when_it_began_and_no_victims(shape):
    grid, caused_ns = grid_of(simulate(Scenario(16, 40, (parse_fault("device:5:start=20"),), **shape)))
    assert {row.first: row.caused * grid.span_ns for row in grid.rows} == pytest.approx(
        caused_ns, abs=0.003 * grid.span_ns
    )
    assert [row.first for row in grid.rows if row.caused >= 0.03] == [5]
    causing = grid.rows[5].causing
    third = len(causing) // 3
    assert sum(causing[:third]) < 3 * third and min(causing[-third:-1]) >= 12


def test_a_recording_that_is_read_in_one_piece_is_coloured_all_along_on_the_same_scale_as_a_healthy_one():
    slow, healthy = (
        grid_of(read_paths([RECORDED / name]))[0] for name in ("nccl-ddp-slow-input-rank2", "nccl-ddp-healthy")
    )
    causing = slow.rows[2].causing
    assert sum(percent >= 50 for percent in causing) > 0.7 * len(causing)
    assert "hot5" in heat_map(slow).paths and not {"hot4", "hot5"} & heat_map(healthy).paths.keys()
