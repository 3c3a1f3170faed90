"""A profiler window records calls that the live hooks may have reported already."""

import pytest
from msgspec.structs import replace

from launchtree.core.views._job_life import life_of
from launchtree.simulation._job import timed_frames
from launchtree.simulation._scenario import Scenario
from launchtree.stream._embedded import Embedded
from tests.core.making import SECOND

START = 1000 * SECOND
LIVE = [(START + int(at), frame) for at, frame in timed_frames(Scenario(4, 12)) if frame.ended is None]
NOW = LIVE[-1][0]
ABOUT_CALLS = ("collective", "rank", "trees", "oldest")


def window(step=5, ranks=range(4), capabilities=()):
    """The first steps again, as a recording."""
    frames = [frame for at, frame in LIVE if at < START + 3 * SECOND and frame.rank in ranks]
    header = {"attempt": f"{frames[0].attempt}/window-{step}", "sent_ns": None, "progress": []}
    frames = [replace(f, source=f"{f.source}/{step}", capabilities=capabilities, **header) for f in frames]
    last = {frame.rank: frame for frame in frames}.values()
    return [(NOW, f) for f in frames + [replace(f, seq=f.seq + 1, events=[], ended="end_of_file") for f in last]]


def engine_after(timed):
    engine = Embedded(detail=False)
    for at, frame in timed:
        engine.consume(frame, {}, at)
        engine.tick(at)
    return engine


def shown(engine):
    series = {metric.name: values for metric, values in engine.snapshot().series.items()}
    figures = {name: values for name, values in series.items() if any(word in name for word in ABOUT_CALLS)}
    steps = {
        labels: v for labels, v in series["launchtree_step_seconds"].items() if labels[2] in ("iteration", "get_next")
    }
    launches = {labels: v for labels, v in series["launchtree_operator_calls_total"].items() if "c10d" in labels[1]}
    cluster = engine.cluster()
    (life,) = (life_of(cluster, job) for job in cluster.jobs())
    assert steps and launches and figures["launchtree_collectives_total"]
    return figures, steps, launches, life.line.state, life.line.reporting, life.figures.trees, life.heat.rows


@pytest.mark.parametrize("capabilities", [("beside_live",), ()], ids=["marked", "from c8da8e3"])
@pytest.mark.parametrize("ranks", [range(4), range(3)], ids=["whole", "one rank to come"])
def test_beside_a_live_job_windows_change_neither_its_figures_nor_its_heat_map(ranks, capabilities):
    windows = [each for step in (5, 8, 11) for each in window(step, ranks, capabilities)]
    assert shown(engine_after(LIVE + windows)) == shown(engine_after(LIVE))


def test_a_window_that_a_new_owner_takes_over_still_counts_nothing():
    before, timed = engine_after(LIVE), window()
    for at, frame in timed[: len(timed) // 2]:
        before.consume(frame, {}, at)
    after = Embedded(detail=False)
    for old, new in ((before.stage1, after.stage1), (before.stage2, after.stage2)):
        for piece in old.pieces():
            new.restore(*piece)
    for at, frame in timed[len(timed) // 2 :]:
        after.consume(frame, {}, at)
    tally = after.tallies.jobs["simulated"]
    assert tally.events.total()
    assert (tally.trees, tally.matches, tally.heats) == (0, [0, 0], {})


def test_the_live_heat_map_stays_after_the_job_has_ended():
    def after_the_end(timed):
        engine = engine_after(timed)
        list(engine.run_to_end([], NOW))
        engine.tick(NOW + 400 * SECOND)
        return shown(engine)

    assert after_the_end(LIVE + window()) == after_the_end(LIVE)


def test_a_window_is_no_successor_that_ends_a_silent_job():
    engine = engine_after(LIVE + window())
    engine.tick(NOW + 60 * SECOND)
    assert [job.attempt for job in engine.stage2.running()] == [LIVE[0][1].attempt]


def test_without_live_hooks_a_window_counts_in_full():
    plain = [(at, replace(frame, attempt="recording")) for at, frame in window()]
    assert shown(engine_after(window())) == shown(engine_after(plain))


def test_a_window_counts_once_the_hooks_have_given_up():
    frames = {frame.rank: frame for _, frame in LIVE}.values()
    uncovered = [(NOW, replace(f, seq=f.seq + 1, events=[], capabilities=("uncovered",))) for f in frames]
    live, recorded, both = (
        engine_after(timed).tallies.jobs["simulated"].trees for timed in (LIVE, window(), LIVE + uncovered + window())
    )
    assert both == live + recorded
