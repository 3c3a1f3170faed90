"""Which files are a job's ranks, and which ranks they are."""

import gzip
import json

import pytest

from launchtree.importers.kineto._rank import rank_in_collectives
from launchtree.wire._events import OpInfo
from tests.importers.ascend.timeline.timelines import Timeline
from tests.importers.kineto.test_made_up_traces import collective, kernel, params, span
from tests.importers.test_paths import marks, read, read_to_error, write
from tests.running import RECORDED, trees_of

STAMP = 1790943427000000000


def kineto(events, rank=None, world_size=2):
    info = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": world_size}}
    return json.dumps({"schemaVersion": 1, **info, "traceEvents": events}).encode()


def worker(mark, rank=None, world_size=2, **args):
    return kineto(collective(100, more={"In msg nelems": mark, "Out msg nelems": mark} | args), rank, world_size)


FRONT_END = kineto([span("aten::frombuffer", 1, 2)])


def within(name, members, rank, more=None):
    group = {"Process Group Name": "5", "Process Group Ranks": str(members), "Group size": len(members), "Rank": rank}
    return span("record_param_comms", 1, 1, params(name, group | (more or {})))


SHORTENED = {"Process Group Ranks": "[1, 3, ...]", "Group size": 64, "Global rank start": 1, "Global rank stride": 2}


@pytest.mark.parametrize(
    ("calls", "rank"),
    [
        ([within("allreduce", [4, 6], 1)], 6),
        ([within("_allgather_base", [], 40, SHORTENED)], 81),
        ([within("allreduce", [], 3, {"Process Group Description": "default_pg"})], 3),
        ([within("allreduce", [], 3)], None),
        ([within("broadcast", [0, 1, 2], 0), within("barrier", [0, 1, 2], 2)], 2),
        ([within("reduce", [0, 1, 2], 0)], None),
        ([within("send", [1, 3], 1, {"Dst Rank": 3})], 1),
        ([within("recv", [0, 1, 2], 0, {"Src Rank": 0})], None),
        ([within("broadcast", [2, 3], 0), within("gather", [1, 3], 0)], 3),
    ],
)
def test_collectives_give_the_callers_global_rank_and_never_a_roots_or_peers(calls, rank):
    assert rank_in_collectives(kineto(calls)) == rank


@pytest.mark.parametrize("rank", range(4))
def test_a_recorded_traces_collectives_agree_with_its_header(rank):
    path = RECORDED / f"nccl-collectives-healthy/rank{rank}.pt.trace.json.gz"
    calls = [e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "Rank" in e.get("args", {})]
    assert {rank_in_collectives(kineto([call])) for call in calls} - {None} == {rank}


def test_collectives_beat_a_name_and_the_rank_that_kineto_copied_from_a_root(tmp_path):
    trailer = b', "distributedInfo": {"rank": 0, "world_size": 4}}'
    write(tmp_path / "worker1.json", worker(1, Rank=3)[:-1] + b" " * 2**17 + trailer)
    assert marks(read(tmp_path, job="j")[0]) == {("j", 3): 1}


@pytest.mark.parametrize("name", ["a.json", "z.json", "rank0.json", "worker-7.json", f"pod-worker-0_1.{STAMP}.json"])
@pytest.mark.parametrize("ranks", [(0, 1), (None, None)])
@pytest.mark.parametrize("globbed", [False, True])
def test_a_front_end_is_no_rank_and_is_named(tmp_path, name, ranks, globbed):
    for mark, rank in enumerate(ranks):
        write(tmp_path / f"pod-worker-0_4{mark}.{STAMP + 5}.json", worker(mark + 1, rank))
    write(tmp_path / name, FRONT_END)
    frames, notes = read(*(sorted(tmp_path.iterdir()) if globbed else [tmp_path]), job="j")
    assert marks(frames) == {("j", 0): 1, ("j", 1): 2}
    assert len({frame.source for frame in frames}) == 2
    assert notes[-1] == f"passed over 1 file (of no rank, with neither kernels nor collectives: {name})"


def test_a_front_end_does_not_hide_the_rank_that_its_folder_names(tmp_path):
    write(tmp_path / "rank3/a.json", FRONT_END)
    write(tmp_path / "rank3/b.json", worker(1))
    assert [frame.rank for frame in read(tmp_path)[0]] == [3]


def test_a_trace_of_the_cpu_is_read_when_alone_or_named_like_its_peers(tmp_path):
    write(tmp_path / "rank1.json", FRONT_END)
    assert [frame.rank for frame in read(tmp_path)[0]] == [1]
    write(tmp_path / "rank0.json", worker(1))
    assert [frame.rank for frame in read(tmp_path)[0]] == [0, 1]


def test_a_trace_cut_before_its_first_kernel_is_an_error_and_no_front_end(tmp_path):
    write(tmp_path / "a.json", worker(1, 0))
    write(tmp_path / "b.json", FRONT_END[:-9])
    assert read_to_error(tmp_path)[1].startswith(f"{tmp_path}/b.json: cut short")


def test_a_job_that_has_all_its_ranks_gets_no_more(tmp_path):
    for rank in range(2):
        write(tmp_path / f"{rank}.json", worker(1, rank))
    write(tmp_path / "encoder.json", kineto([kernel(1, 1, "gemm")]))
    frames, notes = read(tmp_path)
    assert [frame.rank for frame in frames] == [0, 1]
    assert notes[-1] == "passed over 1 file (of no rank, in a job that has all its ranks: encoder.json)"


@pytest.mark.parametrize(
    ("main", "other", "later"),
    [("", "a/", -9), ("", "z/", 9), ("m/", "a/", -9), ("m/", "z/", -9), ("", "a_", -9), ("m/", "graph_capture_", 9)],
)
@pytest.mark.parametrize("ranks", [3, 4])
def test_other_traces_of_the_same_ranks_are_left_out_whole(tmp_path, main, other, later, ranks):
    for rank in range(4):
        write(tmp_path / f"{other}rank{rank}.{STAMP + later}.json", worker(2, rank, 4))
    for rank in range(ranks):
        write(tmp_path / f"{main}rank{rank}.{STAMP}.json", worker(1, rank, 4))
    frames, notes = read(tmp_path, job="j")
    assert marks(frames) == {("j", rank): 1 for rank in range(ranks)}
    assert notes[-1].startswith("passed over 4 files (another set of traces of the same ranks")


@pytest.mark.parametrize(
    ("main", "other", "events"),
    [
        ("rank{}.json", f"capture_rank{{}}.{STAMP}.json", collective(100) + collective(300)),
        ("run/profile/rank{}.json", "capture/rank{}.json", collective(100) + collective(300)),
        ("captures/run/rank{}.json", "captures/warmup_rank{}.json", collective(100) + collective(300)),
        ("run/profile/rank{}.json", "init/rank{}.json", [kernel(1, 1, "gemm"), within("allreduce", [0, 1], 0)]),
        ("capture/rank{}.json", "rank{}.json", [kernel(1, 1, "gemm")]),
        ("rank{}.json", f"a_rank{{}}.{STAMP}.json", [kernel(1, 1)]),
    ],
)
def test_the_jobs_own_set_is_read_wherever_it_lies_and_without_a_time_in_its_names(tmp_path, main, other, events):
    for rank in range(2):
        write(tmp_path / main.format(rank), worker(1, rank))
        write(tmp_path / other.format(rank), kineto(events, rank))
    assert marks(read(tmp_path, job="j")[0]) == {("j", 0): 1, ("j", 1): 1}


def iteration(number, device=0, connections=True):
    timeline = Timeline(device)
    for ordinal in range(2):
        at, connection = 1000 * number + 100 * ordinal, 10 * number * connections + ordinal
        timeline.launch("hcom_allReduce_", at, at + 9, connection).task(4, ordinal, at + 20, at + 50, connection)
        timeline.op(f"hcom_allReduce__271_{ordinal}_{number}", at + 20, at + 50, connection, peers=[1])
    return timeline


def numbers(path):
    return [(frame.rank, event.seq) for frame in read(path)[0] for event in frame.events if type(event) is OpInfo]


@pytest.mark.parametrize(
    "name",
    [
        "PROF_000001_20250109084754690_A/device_0/timeline/msprof_0_1_{}.json",
        "PROF_000001_20250109084754690_A/mindstudio_profiler_output/msprof_2025010908480{}.json",
        "msprof_0_4294967295_{0}_2025010908480{0}.json",
        "msprof_0_{}_slice_0_20250109084800.json",
    ],
)
@pytest.mark.parametrize("connections", [True, False])
def test_every_iteration_of_an_export_is_read_once(tmp_path, name, connections):
    files = [iteration(n, connections=connections).write(tmp_path / name.format(n)) for n in (1, 2, 3)]
    files.append(iteration(2, connections=connections).write(tmp_path / name.format(4)))
    assert numbers(tmp_path) == [(0, seq) for seq in range(6)]
    assert len(trees_of(tmp_path)) == 6
    assert read(*files, job="j")[0] == read(tmp_path, job="j")[0]


@pytest.mark.parametrize("name", ["msprof_{0}_1_{1}.json", "PROF_000001_1_A/device_{0}/timeline/msprof_{0}_1_{1}.json"])
def test_each_device_of_an_export_is_a_rank(tmp_path, name):
    for device in range(2):
        for number in (1, 2):
            iteration(number, device).write(tmp_path / name.format(device, number))
    assert numbers(tmp_path) == [(rank, seq) for rank in range(2) for seq in range(4)]


@pytest.mark.parametrize("cut", range(5, 12))
def test_slices_give_the_whole_timeline_wherever_it_was_cut(tmp_path, cut):
    events = iteration(1).events
    whole = write(tmp_path / "whole.json", json.dumps(events).encode())
    for number, part in enumerate([events[:cut], events[:5] + events[cut:]]):
        write(tmp_path / f"sliced/msprof_slice_{number}_20250109084800.json", json.dumps(part).encode())
    assert read(tmp_path / "sliced", job="j")[0] == read(whole, job="j")[0]


@pytest.mark.parametrize("broken", [1, 2])
def test_a_broken_iteration_loses_no_other(tmp_path, broken):
    files = {number: iteration(number).write(tmp_path / f"msprof_0_1_{number}.json") for number in (1, 2, 3)}
    files[broken].write_bytes(files[broken].read_bytes()[:-30])
    frames, message = read_to_error(tmp_path)
    assert message == f"{files[broken]}: cut short: the JSON ends early"
    assert sum(type(event) is OpInfo for frame in frames for event in frame.events) == 4
