from collections import defaultdict
from math import inf

import pytest

from launchtree.simulation._faults import Fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.web._perfetto import trace_of_finding, trace_of_trees
from tests.core.making import collective, frame, ran
from tests.core.stages import Cluster, job
from tests.running import RECORDED, run_frames, trees_of
from tests.serving import launchtree
from tests.web.trace_format import read_trace


def exported(trees):
    notes = []
    return *read_trace(b"".join(trace_of_trees(trees, notes.append))), notes


def test_export_writes_every_tree_with_an_arrow_from_its_launch_to_its_task(tmp_path):
    folder = RECORDED / "nccl-ddp-slow-input-rank2"
    assert launchtree("export", folder, "--out", tmp_path / "trace.json").stdout == ""
    slices, arrows = read_trace((tmp_path / "trace.json").read_bytes())
    assert {piece["process"] for piece in slices} == {f"rank {rank}" for rank in range(4)}
    assert all((a["cat"], b["cat"], a["args"]) == ("launch", "task", b["args"]) for a, b in arrows)
    assert {b["args"]["tree"]: (b["end"] - b["begin"], b["begin"] - a["begin"]) for a, b in arrows} == {
        t.id: (t.device_end_ns - t.device_begin_ns, t.device_begin_ns - t.begin_ns) for t in trees_of(folder)
    }


@pytest.mark.parametrize("name", ["gloo-ddp-healthy", "nccl-graph-healthy"])
def test_overlapping_calls_and_graph_replays_keep_all_their_tasks(name):
    trees = trees_of(RECORDED / name)
    slices, _, _ = exported(trees)
    assert {piece["args"]["tree"] for piece in slices if piece["cat"] == "task"} == {tree.id for tree in trees}


def test_ranks_whose_clocks_are_seconds_apart_end_each_collective_together():
    _, trees = run_frames(simulate(Scenario(16, 2, tensor_parallel=4, world_all_reduce=False, skew_seconds=30)))
    slices, _, notes = exported(trees)
    ends, clocks = defaultdict(dict), defaultdict(list)
    for piece in slices:
        if piece["cat"] == "task":
            ends[piece["args"]["group"], piece["args"]["seq"]][piece["process"]] = piece["end"]
    for tree in trees:
        clocks[tree.group, tree.seq].append(tree.device_end_ns)
    assert max(max(each) - min(each) for each in clocks.values()) > 10**9
    assert max(max(each.values()) - min(each.values()) for each in ends.values()) < 10**6
    assert notes == []


def test_ranks_that_no_collective_connects_each_start_at_zero_with_a_warning():
    frames = [frame(0, [*collective(at, 1), ran(1, at + 9, at + 20)], rank=r) for r, at in enumerate((0, 2**60 + 1))]
    slices, _, notes = exported(run_frames(frames)[1])
    assert [(piece["begin"], piece["end"]) for piece in slices if piece["cat"] == "task"] == [(9, 20)] * 2
    assert len(notes) == 1


def test_a_file_that_cannot_be_written_is_named_in_one_line(tmp_path):
    out = tmp_path / "missing" / "trace.json"
    done = launchtree("export", RECORDED / "nccl-ddp-healthy", "--out", out, check=False)
    assert (done.returncode, str(out) in done.stderr.splitlines()[-1], "Traceback" in done.stderr) == (1, True, False)


@pytest.mark.parametrize("odd", [0, 2])
@pytest.mark.parametrize(("kind", "seconds"), [("mismatch", 0), ("hang", inf)])
def test_where_ranks_disagree_each_ranks_call_has_its_own_name(kind, seconds, odd):
    findings = Cluster(job(Fault("mismatch", odd, field="op", seconds=seconds))).findings
    slices, _ = read_trace(trace_of_finding(next(finding for finding in findings if finding.kind == kind)))
    names = {int(piece["process"].split()[1]): piece["name"] for piece in slices if piece["cat"] == "task"}
    assert names == dict.fromkeys(range(4), "all_reduce") | {odd: "all_gather"}
