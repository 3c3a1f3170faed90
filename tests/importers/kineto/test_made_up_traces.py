"""Hand-made traces, one for each thing that PyTorch versions and devices do differently."""

import json

import msgspec
import pytest

from launchtree.importers.kineto._reader import read_kineto
from launchtree.wire._events import Communication, Execution, Launch, Membership, Operator, OpInfo, StepTag, Task
from tests.importers.kineto.traces import (
    NCCL,
    PAIR,
    WORLD,
    call,
    collective,
    document,
    events_of,
    kernel,
    old_collective,
    params,
    runtime,
    shaped,
    span,
)


def test_a_collective_is_reported_children_first():
    events = read_kineto(document(collective(100))).events
    assert [type(event) for event in events] == [Membership, OpInfo, Task, Communication, Launch, Operator, Execution]


def test_the_usual_chain_is_a_full_tree(trees):
    (tree,) = trees(collective(100))
    assert (tree.rank, tree.thread, tree.name, tree.communications[0].name) == (1, 9, "c10d::op_", "nccl:all_reduce")
    assert (tree.op, tree.group, tree.group_size, tree.bytes, tree.dtype) == ("all_reduce", "0", 4, 40, "float32")
    assert (tree.begin_ns, tree.end_ns, tree.device_begin_ns, tree.device_end_ns) == (100e3, 120e3, 130e3, 180e3)


def test_the_file_says_who_the_rank_is():
    trace = read_kineto(document(collective(100), host_name="node-3"))
    assert (trace.rank, trace.world_size, trace.node, trace.pid, trace.device) == (1, 4, "node-3", 9, "0")


def test_a_bare_array_has_no_rank_and_the_same_collective():
    data = json.dumps(collective(100)).encode()
    assert read_kineto(data).rank is None
    assert [(info.op, info.group) for info in events_of(OpInfo, data)] == [("all_reduce", "0")]


@pytest.mark.parametrize(
    ("ts", "base", "expected"),
    [
        ("1712195495502094.501", 0, 1712195495502094501),
        ("7338685230868.444", 1790857026000000001, 1798195711230868445),
        ("1.5e3", 0, 1_500_000),
        ("12.3456", 0, 12_346),
        ("12.5", 0, 12_500),
        ('"12.001"', 0, 12_001),
    ],
)
def test_times_are_exact(ts, base, expected):
    data = document([kernel("TS", 1, dur=0.001)], baseTimeNanoseconds=base).replace(b'"TS"', ts.encode())
    assert [(e.begin_ns, e.end_ns) for e in events_of(Execution, data)] == [(expected, expected + 1)]


@pytest.mark.parametrize("ts", ["-5", "1e30", "1e999999999", "null", '"NaN"', '"soon"', "[]", "9223372036854775.807"])
def test_a_time_that_cannot_be_is_counted(ts):
    trace = read_kineto(document([kernel("TS", 1, "gemm")], groups=()).replace(b'"TS"', ts.encode()))
    assert (trace.events, trace.dropped.total()) == ([], 1)


@pytest.mark.parametrize(
    ("spelling", "op", "uneven"),
    [
        ("_allgather_base", "all_gather", False),
        ("allgather_into_tensor_coalesced", "all_gather", False),
        ("_reduce_scatter_base", "reduce_scatter", False),
        ("all_to_allv", "all_to_all", True),
        ("all_gather_v", "all_gather", True),
        ("barrier", "barrier", False),
        ("FancyShuffle", "fancy_shuffle", False),
    ],
)
def test_operations_have_one_spelling(spelling, op, uneven):
    (info,) = events_of(OpInfo, document(collective(100, spelling, {"Out msg nelems": 40})))
    assert (info.op, info.uneven, info.bytes) == (op, uneven, 160)


@pytest.mark.parametrize(
    ("spelling", "dtype", "size"),
    [("BFloat16", "bfloat16", 20), ("Long", "int64", 80), ("Float8_e4m3fn", "float8_e4m3fn", 10), ("New", "new", None)],
)
def test_element_types_have_one_spelling(spelling, dtype, size):
    (info,) = events_of(OpInfo, document(collective(100, more={"dtype": spelling})))
    assert (info.dtype, info.bytes) == (dtype, size)


@pytest.mark.parametrize(
    ("name", "cat", "kernel_name"),
    [
        ("cuLaunchKernelEx", "cuda_driver", "ncclDevKernel_SendRecv(ncclDevComm*)"),
        ("hipExtLaunchKernel", "cuda_runtime", "void rccl_main_kernel<1, false>(ncclDevComm*)"),
        ("hipLaunchKernel", "cuda_runtime", "mscclKernel_Sum_float_LL(ncclDevComm*)"),
        ("hipLaunchKernel", "cuda_runtime", "void allreduce8<float>(float*)"),
        ("cudaLaunchKernelExC", "cuda_runtime", "_Z23ncclKernel_AllReduce_LLP11ncclDevComm"),
    ],
)
def test_the_operation_comes_from_the_call_whatever_launches_whichever_kernel(trees, name, cat, kernel_name):
    (tree,) = trees([*call(100, params()), runtime(105, name, cat), kernel(130, 105, kernel_name)])
    assert (tree.op, tree.device_begin_ns) == ("all_reduce", 130_000)


def test_pytorch_1_with_other_categories_and_thread_ids(trees):
    events = [
        span(
            "nccl:all_gather",
            100,
            20,
            {"External id": 3, "Input dims": [[5, 2]], "Input type": ["c10::Half"]},
            "Operator",
            tid="77",
        ),
        span("cudaLaunchKernel", 105, 2, {"correlation": 40, "external id": 3}, "Runtime", tid="-1403"),
        span(
            "ncclAllGatherRingLLKernel_copy_i8(ncclColl)",
            130,
            50,
            {"correlation": 40, "external id": 3},
            "Kernel",
            2,
            "stream 16",
        ),
    ]
    (tree,) = trees(document(events, groups=()))
    assert (tree.thread, tree.op, tree.bytes, tree.dtype, tree.group) == (77, "all_gather", 80, "float16", "0")
    assert [(task.device, task.stream) for task in tree.communications[0].tasks] == [(2, 16)]


@pytest.mark.parametrize("tid", [-7, 2**64 + 5, 140_000_000_000_000, "main", None, 2**31 - 1])
def test_any_thread_id_will_do(trees, tid):
    (tree,) = trees([event | {"tid": tid, "pid": "python"} for event in collective(100)])
    assert tree.op == "all_reduce"
    assert 0 <= tree.launch_id < 2**63


def test_a_wait_is_no_collective():
    waits = [span("record_param_comms", 50, 5, params("wait")), span("record_param_comms", 60, 5)]
    data = document(waits + collective(100))
    assert [(info.seq, info.guessed) for info in events_of(OpInfo, data)] == [(0, True)]
    assert not read_kineto(data).dropped


def test_groups_are_numbered_apart_and_in_launch_order():
    slow = [*call(100, params()), runtime(105), kernel(900, 105)]
    events = collective(300) + collective(200, more={"Process Group Name": "1"}) + slow
    infos = events_of(OpInfo, document(events, (WORLD, PAIR)))
    assert [(info.time_ns // 1000, info.group, info.seq) for info in infos] == [
        (100, "0", 0),
        (200, "1", 0),
        (300, "0", 1),
    ]


def test_a_collective_without_a_kernel_is_no_tree_but_keeps_its_number(trees):
    copy = [runtime(105, "cudaMemcpyAsync"), kernel(130, 105, "Memcpy DtoD", cat="gpu_memcpy")]
    events = call(100, params()) + copy + collective(200)
    assert [tree.seq for tree in trees(events)] == [1]
    assert read_kineto(document(events)).dropped == {"collective_without_kernel": 1}


def test_pytorchs_numbers_are_kept_for_collectives_and_transfers_are_counted_by_peer():
    events = collective(100, more={"Seq": 41}) + collective(600, more={"Seq": 42}) + collective(700)
    for ts, name, peer in [(200, "send", 2), (300, "send", 0), (400, "recv", 2), (500, "send", 2)]:
        events += collective(ts, name, {"Seq": ts, "Rank": peer})
    assert [(info.op, info.peer, info.seq, info.guessed) for info in events_of(OpInfo, document(events))] == [
        ("all_reduce", None, 41, False),
        ("send", 2, 0, True),
        ("send", 0, 0, True),
        ("recv", 2, 0, True),
        ("send", 2, 1, True),
        ("all_reduce", None, 42, False),
        ("all_reduce", None, None, False),
    ]


def test_a_peer_is_a_global_rank():
    (info,) = events_of(
        OpInfo, document(collective(100, "send", {"Process Group Name": "1", "Rank": 1}), (WORLD, PAIR))
    )
    assert info.peer == 3


@pytest.mark.parametrize(("stride", "members"), [(2, ((1, 64, 2),)), (-1, ())])
def test_a_shortened_rank_list_is_not_taken_for_the_group(stride, members):
    ranks = {"Process Group Ranks": "[1, 3, 5, ..., 127]", "Global rank start": 1, "Global rank stride": stride}
    data = document(collective(100, more={"Process Group Name": "7", "Group size": 64} | ranks), groups=())
    assert events_of(Membership, data) == [Membership("7", 64, members)]


def test_an_unnamed_group_is_known_by_its_members():
    events = collective(100, more={"Process Group Name": None, "Group size": 2, "Process Group Ranks": "[1, 3]"})
    assert events_of(OpInfo, document(events, (WORLD, PAIR)))[0].group == "1"
    assert events_of(OpInfo, document(events, groups=()))[0].group == "ranks:1+2x2"


@pytest.mark.parametrize(
    ("groups", "second_stream", "group"), [((WORLD,), 8, "0"), ((WORLD, PAIR), 7, None), ((), 7, "0"), ((), 8, None)]
)
def test_the_default_group_is_assumed_only_when_there_can_be_no_other(groups, second_stream, group):
    infos = events_of(OpInfo, document(old_collective(100) + old_collective(200, second_stream), groups))
    assert [(info.group, info.seq) for info in infos] == ([(group, 0), (group, 1)] if group else [(None, None)] * 2)


def coalesced(ts):
    return [span("nccl:coalesced", ts, 20), runtime(ts + 5), kernel(ts + 30, ts + 5)]


def test_a_coalesced_kernel_is_described_by_the_calls_before_it(trees):
    found = trees(call(100, params()) + call(130, params()) + coalesced(160) + collective(300))
    found.sort(key=lambda tree: tree.launch_id)
    assert [(tree.op, tree.bytes, tree.seq) for tree in found] == [("all_reduce", 80, 0), ("all_reduce", 40, 2)]


def test_a_coalesced_kernel_alone_has_no_operation_size_or_group(trees):
    (tree,) = trees(document(coalesced(100), (WORLD, PAIR)))
    assert (tree.name, tree.op, tree.bytes, tree.group, tree.begin_ns) == ("nccl:coalesced", None, None, None, 100_000)


def test_a_batch_of_transfers_takes_no_number_from_the_collectives(trees):
    batch = call(100, params("send", {"Rank": 2})) + call(130, params("recv", {"Rank": 0})) + coalesced(160)
    found = trees(batch + collective(300) + collective(400, "send", {"Rank": 2}))
    found.sort(key=lambda tree: tree.launch_id)
    assert [(tree.op, tree.seq) for tree in found] == [("batch_send_recv", None), ("all_reduce", 0), ("send", 1)]


@pytest.mark.parametrize("launches", [[runtime(105)], []])
def test_a_kernel_outside_every_annotation_is_a_tree_of_unknowns(trees, launches):
    compute = [runtime(104), kernel(106, 104, "gemm")]
    (tree,) = trees(document([*launches, *compute, kernel(130, 105)], (WORLD, PAIR)))
    assert (tree.op, tree.group, tree.seq, tree.bytes, tree.begin_ns, tree.end_ns) == (None,) * 6
    assert (tree.device_begin_ns, tree.device_end_ns, len(tree.communications[0].tasks)) == (130_000, 180_000, 1)


def test_a_kernel_launched_before_the_trace_keeps_its_arguments_and_shifts_no_number(trees):
    found = trees([kernel(10, 1, args=params("broadcast")), *collective(100)])
    assert [(tree.op, tree.bytes, tree.seq) for tree in found] == [("broadcast", 40, None), ("all_reduce", 40, 0)]


@pytest.mark.parametrize("ts", [103, 20])
def test_a_kernel_may_start_before_its_launch(trees, ts):
    (tree,) = trees([*call(100, params()), runtime(105), kernel(ts, 105)])
    assert (tree.begin_ns, tree.device_begin_ns) == (100_000, ts * 1000)


def test_a_kernel_with_zero_times_leaves_its_tree_without_device_times(trees):
    (tree,) = trees([*call(100, params()), runtime(105), kernel(0, 105, dur=0)])
    assert (tree.op, tree.device_begin_ns, tree.device_end_ns) == ("all_reduce", None, None)


def test_a_copy_inside_the_library_does_not_widen_the_device_span(trees):
    (tree,) = trees([*collective(100), runtime(110, "cudaMemcpyAsync"), kernel(500, 110, "Memcpy", cat="gpu_memcpy")])
    assert (tree.device_begin_ns, tree.device_end_ns) == (130_000, 180_000)


def test_calls_that_touch_or_overlap_keep_their_own_kernels(trees):
    events = old_collective(100) + old_collective(120) + old_collective(130)
    assert [(tree.begin_ns, tree.device_begin_ns) for tree in trees(events)] == [
        (ts * 1000, (ts + 30) * 1000) for ts in (100, 120, 130)
    ]


def test_other_device_work_is_compute_named_after_its_kernel(trees):
    events = [runtime(100), kernel(110, 100, "gemm(ncclComm*)"), kernel(200, 999, "Memset", cat="gpu_memset")]
    launches = events_of(Launch, document(events))
    assert [(launch.name, launch.synthetic) for launch in launches] == [("gemm(ncclComm*)", False), ("Memset", True)]
    assert len(events_of(Execution, document(events))) == 2
    assert trees(events) == []


def replay(ts, name="cudaGraphLaunch", args=None, stream=7):
    kernels = [kernel(ts + 10 + 60 * i, ts, title, args, stream=stream) for i, title in enumerate([NCCL, "gemm", NCCL])]
    return [runtime(ts, name), *kernels]


@pytest.mark.parametrize("name", ["cudaGraphLaunch", "hipGraphLaunch", "cuGraphLaunch"])
def test_each_collective_of_a_graph_runs_at_every_replay(trees, name):
    eager, *found = trees(collective(10) + replay(100, name) + replay(400, name, stream=9))
    assert [(t.seq, t.run, t.device_begin_ns // 1000) for t in found] == [
        (0, 1, 110),
        (1, 1, 230),
        (0, 2, 410),
        (1, 2, 530),
    ]
    assert len({tree.launch_id for tree in found}) == 2
    assert {(tree.op, tree.group_size) for tree in found} == {(None, 4)}
    assert eager.group != found[0].group


def test_ranks_agree_on_graphs_whatever_their_own_ids_for_them():
    def groups(first, second):
        events = replay(100, args={"graph id": first}) + replay(400, args={"graph id": second})
        return [info.group for info in events_of(OpInfo, document(events))]

    assert groups(2, 5) == groups(8, 3)
    assert len(set(groups(2, 5))) == 2


def test_gloo_work_finds_its_call_when_workers_start_out_of_order(trees):
    events = [
        span("c10d::allreduce_", 100, 5, {"Input Dims": [[[30]], []]}),
        span("c10d::allreduce_", 110, 5, {"Input Dims": [[[20]], []]}),
        span("gloo:all_reduce", 120, 10, shaped([20]), "user_annotation", tid=11),
        span("gloo:all_reduce", 125, 50, shaped([30]), "user_annotation", tid=12),
    ]
    found = [(tree.seq, tree.bytes, tree.begin_ns, tree.device_begin_ns) for tree in trees(events)]
    assert found == [(1, 80, 110_000, 120_000), (0, 120, 100_000, 125_000)]


def test_a_gloo_reduce_scatter_is_one_tree_though_it_runs_as_many_all_reduces(trees):
    parts = [span("gloo:all_reduce", 110 + 10 * i, 15, shaped([16]), tid=11 + i % 2) for i in range(4)]
    (tree,) = trees([span("c10d::reduce_scatter_", 100, 5, {"Input Dims": [[[16]], []]}), *parts])
    assert (tree.op, tree.bytes, tree.device_begin_ns, tree.device_end_ns) == ("reduce_scatter", 256, 110e3, 155e3)


def test_gloo_without_operators_or_shapes_is_numbered_as_it_starts(trees):
    events = [span("gloo:broadcast", 100, 90, cat="Operator", tid=11), span("gloo:barrier", 110, 9, tid=12)]
    found = [(tree.op, tree.seq, tree.begin_ns) for tree in trees(events)]
    assert found == [("barrier", 1, None), ("broadcast", 0, None)]


def fetch(ts, dur=5):
    return span("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", ts, dur, cat="user_annotation")


def tags(events):
    return [(tag.iteration, tag.tag, tag.time_ns // 1000) for tag in events_of(StepTag, document(events))]


def test_host_steps_hold_their_fetches():
    steps = [span("ProfilerStep#4", 100, 101), span("ProfilerStep#5", 200, 100)]
    on_device = span("ProfilerStep#4", 150, 10, cat="gpu_user_annotation")
    assert tags([*steps, on_device, fetch(110, 20), fetch(115), fetch(140), fetch(200)]) == [
        *[(4, 0, 100), (4, 20_000, 110), (4, 20_001, 130), (4, 20_002, 140), (4, 20_003, 145), (4, 1, 200)],
        *[(5, 0, 200), (5, 20_000, 200), (5, 20_001, 205), (5, 1, 300)],
    ]


def test_fetches_are_tagged_without_steps():
    assert tags([fetch(100), fetch(200)]) == [(0, 20_000, 100), (0, 20_001, 105), (1, 20_000, 200), (1, 20_001, 205)]


def test_names_that_are_not_utf8_cost_nothing(trees):
    events = [span("BAD.py(3): f", 1, 500, cat="python_function"), *call(100, params()), runtime(105)]
    data = document([*events, kernel(130, 105, "ncclKernel_BAD")], host_name="BAD").replace(b"BAD", b"\xff")
    assert trees(data)[0].communications[0].tasks[0].name == "ncclKernel_\ufffd"
    assert not read_kineto(data).dropped


@pytest.mark.parametrize("odd", [None, -1, 2**70, 1.5, True, "", "x", "²", [], [[-1, "x"]], {"a": 1}])
def test_odd_arguments_spoil_only_themselves(trees, odd):
    keys = [*params(), "Seq", "Rank", "Process Group Ranks", "Global rank start", "Input Dims", "Input type"]
    for key in keys:
        assert len(events_of(OpInfo, document(collective(100, "send", {key: odd})))) == 1
    groups = [dict.fromkeys(WORLD, odd), WORLD | {"ranks": odd}, odd]
    events = [event | {"args": odd} for event in collective(100)] + collective(200, more=dict.fromkeys(keys, odd))
    assert sorted(tree.device_begin_ns for tree in trees(document(events, groups))) == [130_000, 230_000]


def test_a_record_of_another_shape_is_counted():
    assert read_kineto(document([7, {"name": []}, *collective(100)])).dropped == {"malformed_record": 2}


@pytest.mark.parametrize("data", [b"", b"{", document(collective(100))[:-40], b'{"traceEvents": [{"name": "a"b"}]}'])
def test_broken_json_is_a_decode_error(data):
    with pytest.raises(msgspec.DecodeError):
        read_kineto(data)


@pytest.mark.parametrize(
    "value", [3, {}, [], [1], {"traceEvents": 1}, {"traceEvents": [span("paint", 1, 1, cat="v8")]}]
)
def test_other_json_is_not_a_trace(value):
    with pytest.raises(ValueError, match="not a PyTorch trace"):
        read_kineto(json.dumps(value).encode())


@pytest.mark.parametrize(
    ("stated", "peer"),
    [({"Dst Rank": 3, "Rank": 1}, 3), ({"Src Rank": 1, "Rank": 0}, 1), ({"Rank": 1}, 3), ({"Dst Rank": 0}, None)],
)
def test_a_peer_is_global_as_dst_or_src_rank_and_counts_within_the_group_as_rank(trees, stated, peer):
    more = {"Process Group Name": "1", "Group size": 2} | stated
    (tree,) = trees(document(collective(100, "recv" if "Src Rank" in stated else "send", more), (WORLD, PAIR)))
    assert tree.peer == peer
