"""What a report says of traces whose ranks can be compared only in part, wrongly, or not at all."""

import gzip
import json
import random

import pytest

from launchtree.cli._tables import print_report
from launchtree.importers._paths import read_paths
from launchtree.web._page import saved_page
from tests.core.making import MS, blocking_job
from tests.importers.kineto.traces import PAIR, WORLD, kernel, runtime, span
from tests.running import RECORDED, run_frames

STEPS = 40
ALL_CLEAR = '<h1 id="headline" class="fine">'


def job(seed, *, late=None, graphs=False, tags=False):
    """Each rank's steps. All work alike but `late`, and the work and the transfer differ from step to step."""
    rng, ranks, now = random.Random(seed), [[] for _ in range(4)], 1000
    for _ in range(STEPS):
        work, transfer = rng.randrange(5000, 60_000), rng.randrange(2000, 90_000)
        end = now + 100 + work + 40_000 * (late is not None) + transfer
        for rank, steps in enumerate(ranks):
            own = work + 40_000 * (rank == late) + rng.randrange(50)
            launches = [runtime(now, "cudaGraphLaunch")] if graphs else [runtime(now), runtime(now + 5)]
            kernels = [
                kernel(now + 10, now, "gemm", dur=own),
                kernel(now + 20 + own, now + 5 * (not graphs), dur=end - now - 20 - own + rng.randrange(5)),
            ]
            steps.append([*launches, *kernels, *[span("step", now - 1, end - now + 9, cat="user_annotation")] * tags])
        now = end + 20
    return ranks


def engine_of(folder, ranks, groups=(WORLD,)):
    """Each rank's profiler counts its own steps from 0."""
    for rank, steps in enumerate(ranks):
        events = [
            event | {"name": f"ProfilerStep#{number}"} if event["name"] == "step" else event
            for number, step in enumerate(steps)
            for event in step
        ]
        info = {"rank": rank, "world_size": 4, "pg_count": len(groups), "pg_config": groups}
        (folder / f"rank{rank}.json").write_text(json.dumps({"distributedInfo": info, "traceEvents": events}))
    return run_frames(read_paths([folder]))[0]


def said(engine, capsys):
    print_report(engine.report())
    return capsys.readouterr().out, saved_page(engine.cluster()).decode()


def found(engine):
    return [(finding.kind, finding.ranks) for finding in engine.report().findings]


SHAPES = pytest.mark.parametrize(
    "shape", [{}, {"graphs": True}, {"tags": True}, {"graphs": True, "tags": True}], ids=lambda s: "+".join(s) or "bare"
)


@SHAPES
@pytest.mark.parametrize(("shifted", "by"), [([2], 1), ([0], 7), ([1, 3], 2), ([0, 1, 2], 1)])
def test_ranks_whose_profilers_began_later_are_not_accused_and_nor_are_the_others(tmp_path, shape, shifted, by):
    for seed in range(3):
        ranks = [steps[by * (rank in shifted) :] for rank, steps in enumerate(job(seed, **shape))]
        assert found(engine_of(tmp_path, ranks)) == []


@SHAPES
def test_the_same_job_in_step_has_its_straggler_named_and_nothing_left_uncompared(tmp_path, shape):
    for seed in range(3):
        engine = engine_of(tmp_path, job(seed, late=2, **shape))
        assert (found(engine), engine.report().not_compared) == ([("straggler", [2])], [])
        assert found(engine_of(tmp_path, job(seed, **shape))) == []


@SHAPES
def test_a_straggler_that_is_shifted_too_is_named_or_said_not_to_be_compared(tmp_path, shape):
    for seed in range(3):
        engine = engine_of(tmp_path, [steps[rank == 2 :] for rank, steps in enumerate(job(seed, late=2, **shape))])
        reasons = {row.reason for row in engine.report().not_compared}
        assert found(engine) == [("straggler", [2])] or (found(engine) == [] and "shifted" in reasons)


@pytest.mark.parametrize("lost", [0, 11])
def test_a_replay_whose_kernels_are_lost_shifts_no_later_one(tmp_path, lost):
    ranks = job(0, late=1, graphs=True)
    ranks[2][lost] = ranks[2][lost][:1]
    engine = engine_of(tmp_path, ranks)
    assert found(engine) == [("straggler", [1])]
    assert [(row.reason, row.calls) for row in engine.report().not_compared] == [("not_reported", 1)]


def test_a_late_rank_that_cannot_be_compared_gets_no_all_clear(tmp_path, capsys):
    engine = engine_of(tmp_path, job(0, late=2), (WORLD, PAIR))
    assert [(row.reason, row.calls) for row in engine.report().not_compared] == [("no_group", 4 * STEPS)]
    text, page = said(engine, capsys)
    for each in (text, page):
        assert "Nothing was compared across ranks (none of 160 collective calls)" in each
        assert "160 of its calls named no group" in each and "Record CPU activity too" in each
    assert ALL_CLEAR not in page and "whose ranks could not be compared" in page


def edited(folder, name, change):
    """A real recording, with `change(rank, events)` for each rank's events."""
    for rank in range(4):
        trace = json.loads(gzip.decompress((RECORDED / name / f"rank{rank}.pt.trace.json.gz").read_bytes()))
        trace["traceEvents"] = change(rank, sorted(trace["traceEvents"], key=lambda event: event["ts"]))
        (folder / f"rank{rank}.json").write_text(json.dumps(trace))
    return run_frames(read_paths([folder]))[0]


def is_nccl(event):
    return event.get("cat") == "kernel" and "nccl" in event["name"]


def cuda_only(rank, events):
    kept = [event for event in events if event.get("cat") in ("kernel", "cuda_runtime", "cuda_driver")]
    return [e | {"args": {key: e["args"][key] for key in ("correlation", "stream") if key in e["args"]}} for e in kept]


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("nccl-fsdp-slow-host-rank3", [3]), ("nccl-ddp-slow-device-rank1", [1]), ("nccl-ddp-healthy", [])],
)
def test_real_recordings_of_cuda_activity_alone_have_their_stragglers_named(tmp_path, name, ranks):
    engine = edited(tmp_path, name, cuda_only)
    assert (found(engine), engine.report().not_compared) == ([("straggler", [rank]) for rank in ranks], [])


@pytest.mark.parametrize("culprit", [0, 1, 2, 3])
def test_a_first_kernel_that_one_rank_lost_gives_no_all_clear(tmp_path, capsys, culprit):
    def change(rank, events):
        first = next(filter(is_nccl, events))
        return cuda_only(rank, [event for event in events if event is not first or rank != culprit])

    engine = edited(tmp_path, "nccl-ddp-slow-input-rank2", change)
    assert found(engine) in ([], [("straggler", [2])])
    assert engine.report().not_compared and ALL_CLEAR not in said(engine, capsys)[1]


@pytest.mark.parametrize(("how", "reason"), [("zeroed", "no_device_times"), ("lost", "not_reported")])
def test_a_rank_whose_waiting_was_not_recorded_is_not_accused_of_not_waiting(tmp_path, capsys, how, reason):
    def change(rank, events):
        spoilt = {id(event) for event in list(filter(is_nccl, events))[::2]} if rank == 1 else ()
        return [
            e | {"ts": 0, "dur": 0} if id(e) in spoilt else e for e in events if how != "lost" or id(e) not in spoilt
        ]

    engine = edited(tmp_path, "nccl-ddp-healthy", change)
    assert (found(engine), [(row.reason, row.calls) for row in engine.report().not_compared]) == ([], [(reason, 8)])
    assert "too little for an all-clear" in said(engine, capsys)[0]


@pytest.mark.parametrize("tags", [False, True])
def test_graphs_of_separate_groups_that_look_alike_give_no_all_clear(tmp_path, capsys, tags):
    slow, fine = job(0, late=1, graphs=True, tags=tags), job(0, graphs=True, tags=tags)
    engine = engine_of(tmp_path, slow[:2] + fine[2:], (WORLD, PAIR))
    assert found(engine) in ([], [("straggler", [1])])
    assert "no_group" in {row.reason for row in engine.report().not_compared}
    assert ALL_CLEAR not in said(engine, capsys)[1]


def test_a_rank_that_cost_much_in_few_steps_is_noted(capsys):
    def pause(step, rank):
        return 3000 * MS * (step == 5 and rank == 2)

    text, page = said(run_frames(blocking_job(pause))[0], capsys)
    assert "rank 2 cost the others much time, but in too few steps" in text and ALL_CLEAR not in page


def test_one_ranks_file_alone_gets_no_all_clear(capsys):
    text, page = said(run_frames(read_paths([RECORDED / "nccl-ddp-healthy" / "rank0.pt.trace.json.gz"]))[0], capsys)
    assert all("16 of its calls came from one rank only" in each for each in (text, page))
    assert ALL_CLEAR not in page


def test_no_findings_comes_with_how_much_was_compared_and_an_unknown_is_not_zero(capsys):
    text, page = said(run_frames(read_paths([RECORDED / "nccl-graph-healthy"]))[0], capsys)
    assert text.startswith("No findings\nCompared across ranks: 32 of 32 collective calls, and 8 whole steps.")
    assert ALL_CLEAR in page and "32 of 32 collective calls" in page
    rows = {line.split()[0]: line.split() for line in text.splitlines() if line.startswith(("unknown", "sm80"))}
    assert rows.pop("unknown")[1:3] == ["32", "-"]
    assert {tuple(row[1:4]) for row in rows.values()} == {("launch", "-", "-")}
