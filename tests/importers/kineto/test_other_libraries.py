"""Collectives that are not NCCL's kernels, and the compute that looks most like them."""

import pytest

from tests.importers.kineto.traces import NCCL, PAIR, WORLD, call, document, kernel, params, runtime, span

CUSTOM = "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(vllm::RankData*, int)"
COPY = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)"
ALONE = PAIR | {"pg_size": 1, "ranks": [1]}


def operator(name, ts, dur, *inputs):
    types = ["c10::BFloat16" if shape else "Scalar" for shape in inputs]
    return span(name, ts, dur, {"Input Dims": list(inputs), "Input type": types} if inputs else None)


def launched(ts, name, args=None):
    return [runtime(ts), kernel(ts + 100, ts, name, args, dur=5)]


def test_nested_operators_are_one_launch_and_give_the_size(trees):
    nest = [operator("vllm::all_reduce", 100, 30, [8, 16], []), operator("_C_custom_ar::all_reduce", 101, 20)]
    (tree,) = trees([*nest, *launched(103, COPY), *launched(110, CUSTOM)])
    assert (tree.name, tree.op, tree.bytes, tree.begin_ns) == ("vllm::all_reduce", "all_reduce", 256, 100_000)
    assert (tree.device_begin_ns, tree.device_end_ns) == (210_000, 215_000)


@pytest.mark.parametrize(
    ("name", "inputs", "op", "size"),
    [
        ("_C_custom_ar::all_reduce", ([], [64], [64]), "all_reduce", 128),
        ("symm_mem::multimem_all_gather_out", ([64], [], [256]), "all_gather", 512),
        ("symm_mem::reduce_scatter_out", ([64], [], [], [16]), "reduce_scatter", 128),
        ("sglang::reg_all_gather_into_tensor", ([256], [64], []), "all_gather", 512),
        ("sglang::reg_reduce_scatter_tensor", ([16], [64], []), "reduce_scatter", 128),
        ("aiter::all_gather", ([64],), "all_gather", 512),
        ("symm_mem::all_to_all_vdev", ([64], [64]), "all_to_all", None),
        ("aiter::all_reduce", (), "all_reduce", None),
    ],
)
def test_an_operator_that_is_a_collective_makes_a_tree_of_a_kernel_of_any_name(trees, name, inputs, op, size):
    (tree,) = trees([operator(name, 100, 30, *inputs), *launched(110, "void lib::peers_kernel<2>(void*)")])
    assert (tree.op, tree.bytes) == (op, size)


@pytest.mark.parametrize("copied", [True, False], ids=["arguments on the kernel", "on the span only"])
def test_a_described_calls_kernel_of_any_name_is_its_work_unless_it_has_nccls(trees, copied):
    other = launched(105, "void plugin::move<2>(void*)", params() if copied else None)
    (alone,) = trees([*call(100, params()), *other])
    (beside,) = trees([*call(100, params()), *other, *launched(110, NCCL)])
    assert [(tree.bytes, tree.device_begin_ns) for tree in (alone, beside)] == [(40, 205_000), (40, 210_000)]


def test_an_operator_that_only_wraps_pytorchs_call_changes_nothing(trees):
    inner = [*call(101, params()), *launched(106, NCCL)]
    (tree,) = trees([operator("vllm::all_reduce", 100, 40, [8]), *inner, *launched(130, "void lib::scale(int)")])
    assert (tree.name, tree.group, tree.bytes) == ("c10d::op_", "0", 40)


@pytest.mark.parametrize(
    "events",
    [
        [*call(100, params()), *launched(105, COPY, params())],
        [*call(100, params()), *launched(105, "Memcpy DtoD (Device -> Device)")],
        [operator("symm_mem::fused_all_gather_matmul", 100, 30), *launched(110, "nvjet_tst_128x256_64x4_2x1_v_bz")],
        [operator("_C_custom_ar::register_all_reduce_buffer", 100, 30), *launched(110, "void lib::fill(int)")],
        launched(110, "triton_poi_fused_add_all_reduce_mul_3"),
        launched(110, "void softmax_kernel<BlockAllReduce<float, 128>>(float*)"),
        launched(110, "void lib::warp_all_reduce_sum(float*)"),
    ],
)
def test_compute_stays_compute(trees, events):
    assert trees(events) == []


def test_symmetric_memorys_own_description_does_not_disturb_its_groups_numbers(trees):
    name = "void (anonymous namespace)::multimem_one_shot_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)"
    described = params("symm_mem::multimem_one_shot_reduce", {"Seq": 0})
    events = [*call(300, params(more={"Seq": 7})), *launched(305, NCCL)]
    for ts in (100, 200):
        events += [span("record_param_comms", ts, 20, described), *launched(ts + 5, name)]
    assert [(tree.op, tree.group, tree.seq) for tree in sorted(trees(events), key=lambda tree: tree.begin_ns)] == [
        ("all_reduce", "0:symm_mem", 0),
        ("all_reduce", "0:symm_mem", 1),
        ("all_reduce", "0", 7),
    ]


def test_a_graphs_own_all_reduces_are_replayed_trees(trees):
    replays = [each for ts in (100, 300) for each in (runtime(ts, "cudaGraphLaunch"), kernel(ts + 9, ts, CUSTOM))]
    assert [(tree.op, tree.run) for tree in trees(replays)] == [("all_reduce", 1), ("all_reduce", 2)]


@pytest.mark.parametrize(
    ("groups", "numbers"),
    [((WORLD,), [0, None, 1]), ((WORLD, WORLD | {"pg_name": "2"}, ALONE), [0, None, 1]), ((WORLD, PAIR), [None] * 3)],
)
def test_kernels_that_name_no_group_are_numbered_only_where_it_must_be_all_ranks(trees, groups, numbers):
    events = [*launched(100, NCCL), *launched(110, "ncclDevKernel_SendRecv(int)"), *launched(120, CUSTOM)]
    found = sorted(trees(document(events, groups)), key=lambda tree: tree.device_begin_ns)
    assert [tree.seq for tree in found] == numbers
