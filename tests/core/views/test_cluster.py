"""The list of jobs, a job's losses, the nodes and the comparison."""

import pytest
from msgspec.structs import replace

from launchtree.core.views._cluster import Cluster
from launchtree.core.views._comparison import compared, sentence_of, side_of
from launchtree.core.views._job_life import life_of
from launchtree.core.views._listing import chosen, lines_of
from launchtree.core.views._nodes import hours_of, nodes_of
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._scenario import Checkpoints
from launchtree.stream._embedded import Embedded
from launchtree.web._page import served_page
from launchtree.wire._endings import EXCEPTION, Ending
from tests.core.making import SECOND
from tests.core.stages import START, job
from tests.running import play, run_frames

HOUR = 3600 * SECOND


def on(nodes, name, *faults, steps=14, **options):
    """A job with two ranks on each of these nodes."""
    timed = job(*map(parse_fault, faults), ranks=2 * len(nodes), steps=steps, job=name, **options)
    return [(at, replace(f, node=nodes[f.rank // 2], device=str(f.rank % 2))) for at, f in timed]


def cluster_of(*jobs, after=5):
    """They end together, and those that are cut short still run."""
    ends = [timed[-1][0] for timed in jobs]
    timed = [(at + max(ends) - end, f) for each, end in zip(jobs, ends, strict=True) for at, f in each]
    engine = Embedded(detail=False)
    play(engine, sorted(timed, key=lambda pair: pair[0]), START, after=after)
    return engine.cluster()


def running(timed):
    return [(at, frame) for at, frame in timed if frame.ended is None]


@pytest.fixture(scope="module")
def mixed():
    return cluster_of(
        on("ab", "done"),
        running(on("ab", "Fine")),
        on("abc", "stuck", "hang:1:start=3"),
        on("ab", "dead", "signal:2"),
        on("ad", "was slow", "input:0"),
        on("ab", "stopped", "cancel"),
        after=3,
    )


def test_the_worst_jobs_come_first(mixed):
    assert [(line.job, line.concern) for line in lines_of(mixed)][:4] == [
        ("dead", "critical"),
        ("stuck", "warning"),
        ("was slow", "ended_badly"),
        ("Fine", None),
    ]


@pytest.mark.parametrize(
    ("search", "order", "expected"),
    [
        ("", "job", ["dead", "done", "Fine", "stopped", "stuck", "was slow"]),
        ("RUNNING", "-ranks", ["stuck", "Fine"]),
        ("hang", "worst", ["stuck"]),
        ("slow was", "worst", ["was slow"]),
        ("finished", "goodput", ["was slow", "done"]),
        ("nothing", "worst", []),
    ],
)
def test_jobs_are_searched_and_sorted(mixed, search, order, expected):
    assert [line.job for line in chosen(mixed, lines_of(mixed), search, order)] == expected


def test_a_job_that_has_been_slow_for_most_of_its_life_shows_by_how_much_and_a_noisy_one_does_not():
    slowed = running(on("a", "slowed", "all_device:start=40,size=0.3", steps=130))
    noisy = running(on("a", "noisy", steps=130, jitter=3, checkpoints=Checkpoints(30, 5)))
    changes = {line.job: line.step_change for line in lines_of(cluster_of(slowed, noisy, after=0))}
    assert changes == {"slowed": pytest.approx(0.3, abs=0.05), "noisy": pytest.approx(0, abs=0.09)}


def test_a_healthy_job_of_graph_replays_loses_no_time_to_a_hang():
    (attempt,) = cluster_of(on("a", "graphs", steps=80, graphs=True)).attempts["graphs"]
    assert (attempt.time_ns["hang"], attempt.goodput > 0.9) == (0, True)


def test_a_restart_is_charged_once_and_the_hours_are_the_time_times_the_ranks():
    faults = ("signal:1:start=20,restart=30", "input:2:end=14")
    life = life_of(cluster_of(on("ab", "job", *faults, steps=30, checkpoints=Checkpoints(25, 12))), "job")
    lost = {(loss.cause, loss.detail): loss for loss in life.losses}
    assert lost.keys() == {("failure", "signal"), ("straggler", "input"), ("checkpoint", None), ("setup", None)}
    assert lost["failure", "signal"].lost_ns == life.time_ns["restart"] == pytest.approx(30 * SECOND, rel=0.05)
    assert lost["checkpoint", None].lost_ns == pytest.approx(12 * SECOND, rel=0.1)
    assert all(loss.accelerator_hours == pytest.approx(4 * loss.lost_ns / HOUR) for loss in life.losses)
    assert sum(life.time_ns.values()) == pytest.approx(life.attempts[-1].ended_ns - life.attempts[0].started_ns)
    assert life.goodput < min(attempt.goodput for attempt in life.attempts)


def test_a_machine_that_fails_three_jobs_stands_out_and_one_that_fails_one_job_thrice_does_not():
    thrice = [f"signal:0:start={step},restart=5" for step in (2, 4, 6)]
    cluster = cluster_of(
        on(["bad", "a"], "one", "device:1"),
        on(["b", "bad"], "two", "hang:3:start=3"),
        on(["bad", "c"], "three", "signal:1:restart=9"),
        on(["unlucky", "a"], "four", *thrice),
        on(["bad", "b"], "five"),
    )
    bad, unlucky, *others = nodes_of(cluster)
    assert (bad.node, bad.suspect, bad.jobs_hit, bad.jobs) == ("bad", True, ["one", "three", "two"], 4)
    assert (bad.findings, bad.open_findings) == ({"straggler": 1, "hang": 1, "failure": 1}, 2)
    lost_ns = sum(finding.lost_ns for name in bad.jobs_hit for finding in cluster.findings[name])
    assert (bad.lost_ns, bad.accelerator_hours) == (lost_ns, pytest.approx(4 * lost_ns / HOUR))
    assert [(each.device, each.jobs_hit) for each in bad.devices] == [("1", 3)]
    assert (unlucky.node, unlucky.suspect, unlucky.findings) == ("unlucky", False, {"failure": 3})
    assert [(row.node, row.findings) for row in others] == [("a", {}), ("b", {}), ("c", {})]
    assert nodes_of(cluster, since_ns=START + HOUR) == []


def test_a_bug_in_the_job_counts_against_no_node():
    raised = Ending(EXCEPTION, 0, "KeyError", "x")
    everywhere = [(at, replace(f, ended="error", ending=raised) if f.ended else f) for at, f in on("ab", "typo")]
    cluster = cluster_of(
        everywhere,
        on("ab", "branch", "mismatch:1:start=3"),
        on("ab", "layout", "stage:3:size=0.5", steps=40, pipeline_parallel=2),
    )
    kinds = {job: {finding.kind for finding in findings} for job, findings in cluster.findings.items()}
    assert kinds == {"typo": {"failure"}, "branch": {"mismatch", "hang"}, "layout": {"imbalance"}}
    assert [row.findings for row in nodes_of(cluster)] == [{}, {}]


def test_nodes_that_all_meet_trouble_alike_are_no_suspects():
    jobs = [on("ab", f"job {n}", f"signal:{2 * (n % 2)}:start=2", steps=4) for n in range(8)]
    assert [(len(row.jobs_hit), row.suspect) for row in nodes_of(cluster_of(*jobs))] == [(4, False)] * 2


def test_a_comparison_names_the_part_that_grew_and_calls_two_healthy_runs_alike():
    cluster = cluster_of(
        on("a", "a", steps=40), on("a", "again", steps=40, seed=1), on("a", "b", "all_gc:start=0", steps=40)
    )
    a, again, b = (side_of(cluster, name) for name in ("a", "again", "b"))
    slower = compared(a, b)
    assert slower.change == pytest.approx(0.3, abs=0.05) and sum(slower.parts_ns.values()) == b.step_ns - a.step_ns
    assert "longer than A's, most of all in gc" in sentence_of(slower)
    assert "shorter than A's, most of all in gc" in sentence_of(compared(b, a))
    assert abs(compared(a, again).change) < 0.02
    assert "within their noise" in sentence_of(compared(a, replace(a, step_ns=a.step_ns + a.error_ns)))


def test_an_attempt_without_a_step_is_not_compared():
    cluster = cluster_of(on("a", "job", "signal:1:start=0,restart=5"))
    first, second = (side_of(cluster, "job", attempt.attempt) for attempt in cluster.attempts["job"])
    assert (compared(first, second).change, sentence_of(compared(first, second))[:19]) == (None, "A has no whole step")


@pytest.mark.parametrize("fault", ["all_device:start=0,every=4,size=1", "all_input:start=0,every=10,size=2"])
def test_a_heavier_step_that_has_always_come_regularly_is_no_change(fault):
    for steps in (45, 90, 91):
        (line,) = lines_of(cluster_of(running(on("a", "job", fault, steps=steps)), after=0))
        assert (line.concern, line.step_change < 0.05) == (None, True)


def test_what_every_rank_has_by_itself_and_a_lone_scripts_exception_count_against_no_node():
    template = cluster_of(on("ab", "job", "signal:1"))
    (failure,) = template.recent
    each = [replace(failure, id=str(rank), kind="tensor_changed", ranks=[rank]) for rank in range(4)]
    assert [row.findings for row in nodes_of(Cluster(0, template.kept, each))] == [{}, {}]
    assert nodes_of(Cluster(0, template.kept, each[:1]))[0].findings == {"tensor_changed": 1}
    alone = [[*job(parse_fault(fault), ranks=1, job=fault)] for fault in ("exception:0", "signal:0")]
    assert [row.jobs_hit for row in nodes_of(cluster_of(*alone))] == [["signal:0"]]


def test_findings_of_jobs_that_the_history_lacks_have_no_hours_and_make_no_suspect():
    known = cluster_of(*(on("ab", name, "input:1") for name in "xyz"))
    (row,), suspect = nodes_of(Cluster(0, {}, known.recent)), nodes_of(known)[0]
    assert (suspect.suspect, row.suspect, row.findings, hours_of(row)) == (True, False, {"straggler": 3}, "unknown")


def test_the_nodes_view_tells_of_an_open_finding_that_counts_against_no_node():
    cluster = cluster_of(on("ab", "job", "mismatch:1:start=3"), after=0)
    page = served_page(cluster, {"view": "nodes"}, not_ready=None, origin="", shared=False)
    assert b"2 other findings are open" in page


def test_a_fast_replay_has_the_times_of_its_report_however_long_it_is_left():
    frames = [frame for _, frame in on("ab", "job", "signal:3:start=20,restart=45", "hang:1:start=30", steps=40)]
    engine, wanted = Embedded(detail=False), run_frames(frames)[0].jobs()
    for after in (2, 16, 60):
        play(engine, enumerate(frames), START, after=after)
        assert [row.goodput for row in engine.jobs()] == pytest.approx([row.goodput for row in wanted], abs=0.01)
    (failure,) = (finding for finding in engine.findings() if finding.cause == "signal")
    assert engine.jobs()[1].restart_ns == failure.lost_ns == pytest.approx(45 * SECOND, rel=0.05)


def test_a_live_job_is_not_stored_as_a_recording_which_an_earlier_release_would_stop_timing():
    engine = Embedded(detail=False)
    play(engine, running(on("a", "job")), START)
    assert [job.life.recorded_ns for job in engine.stage2.jobs.values()] == [None]
