"""The kernels and operators that communicate, and are not called through PyTorch's process groups.

A kernel is known by its function's name and namespaces, without template and function arguments. The first row that
matches counts. FlashInfer has copies of TensorRT-LLM's kernels, and of vLLM's, under the same names.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from launchtree.wire._collectives import op_name


class Known(NamedTuple):
    library: str
    pattern: str
    op: str | None
    """None where the name does not tell it reliably."""
    arguments: str = ""
    """A pattern that the whole name must hold too, where a template argument chooses the operation."""


NCCL = Known("NCCL, RCCL, MSCCL", r"(?i:(?<![a-z_])(?:nccl|rccl|msccl))", None)
KERNELS = (
    NCCL,
    Known("vLLM, SGLang, AITER", r"cross_device_reduce_[12]stage|allreduce_prototype", "all_reduce"),
    Known("vLLM, TensorRT-LLM", r"minimax_reduce_(?:qk_)?rms_kernel_lamport", "all_reduce"),
    Known("SGLang", r"allreduce_LL_[12]node|all_reduce_(?:one|two)_shot|parallel_qknorm_across_head", "all_reduce"),
    Known("TensorRT-LLM", r"(?i:(?:one|two)shot(?:hier|_)?allreduce(?:fusion|_)?kernel)", "all_reduce"),
    Known("TensorRT-LLM", r"allreduce_fusion_kernel_(?:one|two)shot|all_reduce_norm_kernel", "all_reduce"),
    # The second half of a two-shot all-reduce: this norm polls for the other ranks' sums.
    Known("TensorRT-LLM", r"mnnvl(?:_allreduce)?::(?:rmsNormLamport|RMSNorm\b)", "all_reduce"),
    Known("TensorRT-LLM", r"userbuffers_fp16_sum_inplace_gpu_mc_res_allgather", "all_gather"),
    Known("TensorRT-LLM", r"\bub::userbuffers_fp16_sum_", "all_reduce"),
    Known("TensorRT-LLM", r"moeA2A(?:Dispatch|Combine)Kernel|(?:moe|helix)AllToAllKernel", "all_to_all"),
    Known("TensorRT-LLM", r"computeCountAndIndiceDevice|allToAllMetadataDevice", "all_to_all"),
    # `reduce_scatter_cross_device_store` stores each part's sum on every rank.
    Known("AITER", r"reduce_scatter_cross_device_store|allreduce_fusion_kernel_1stage|allReduceQuantFp8", "all_reduce"),
    Known("AITER", r"^allreduce_(?:kernel_func|rmsnorm_(?:qnt_)?N8192_kernel)", "all_reduce"),
    Known("AITER", r"aiter::allgather_", "all_gather"),
    Known("AITER", r"aiter::reduce_scatter_", "reduce_scatter"),
    Known("DeepEP", r"deep_ep::(?:\w+::){1,2}(?:hybrid_)?(?:dispatch|combine)(?:_impl)?\b", "all_to_all"),
    # These count tokens or clear a buffer, between barriers of all ranks.
    Known("DeepEP", r"deep_ep::(?:\w+::){1,2}(?:barrier|notify_dispatch|cached_notify|clean_low_latency)", "barrier"),
    # These two rows are from published profiles, not from the source.
    Known("DeepEP", r"hybrid_ep::(?:dispatch|combine)_kernel", "all_to_all"),
    Known("DeepEP", r"hybrid_ep::device_sync_kernel", "barrier"),
    Known("DeepEP", r"\bag_nvl_kernel", "all_gather"),
    Known("symmetric memory", r"two_shot_all_reduce_kernel\b", "reduce_scatter", r", true, \w+>|Lb1ELb[01]E"),
    Known("symmetric memory", r"(?:multimem|one_shot|two_shot)_all_reduce_kernel", "all_reduce"),
    Known("symmetric memory", r"multimem_all_gather_kernel", "all_gather"),
    Known("symmetric memory", r"\b(?:exchangeSplitAndOffset|allToAllV)(?:_2d)?\b", "all_to_all"),
    Known("symmetric memory", r"symmetric_memory::barrier_kernel", "barrier"),
    # The first is a reduce, or an all-reduce in which each rank is its own root. The signals are between two ranks.
    Known("symmetric memory", r"multimem_one_shot_reduce_kernel|symmetric_memory::(?:put|wait)_signal_kernel", None),
)
_OPERATORS = {
    "trtllm::moe_a2a_dispatch": "all_to_all",
    "trtllm::moe_a2a_combine": "all_to_all",
    "trtllm::moe_comm": "all_to_all",
    "symm_mem::multimem_one_shot_reduce_out": "reduce",
    "symm_mem::nvshmem_broadcast": "broadcast",
}
"""Those whose name does not spell their operation as `_COLLECTIVE` knows it."""

_COMPILED = [(re.compile(known.pattern), known) for known in KERNELS]
_COLLECTIVE = re.compile(r"(?:(?<![A-Za-z])(?:all|ALL)|All)_?(?i:reduce|gather|(?:to|2)_?all)|(?i:reduce_?scatter)")
"""`all` must begin a word, which it does not in `small_reduce`."""
_LOCAL = re.compile(
    r"^(?:at::|(?:at_cuda_detail::)?cub::|triton_(?:poi|red|per|tem|for)_)"
    r"|(?i:mem(?:cpy|set)|initiali[sz]e|prepare|preprocess|sanitize|layout|epilogue|local_device_load)"
)
"""PyTorch's own kernels, those that Inductor names after a neighbour, and the steps around a transfer."""
_WITHIN_DEVICE = re.compile(r"warp|block|copy|unpack|permute|clean|clear", re.IGNORECASE)
_MORE_THAN_COMMUNICATION = re.compile(
    r"matmul|gemm(?!a(?![a-z]))|(?<![a-z])mm(?![a-z])"
    r"|init|regist|meta|buffer|destroy|workspace|prepare|tactic|tuning|finalize$",
    re.IGNORECASE,
)
_NOT_EVERY_RANK = re.compile(r"SendRecv|Broadcast|Kernel_Reduce_(?!Scatter)|(?:put|wait)_signal_kernel")
_PYTORCHS = ("aten::", "c10d", "_c10d", "autograd::", "torch::", "_dtensor::", "profiler::", "fsdp::", "FSDP::")
_MANGLED_LENGTH = re.compile(r"(?:_ZN?)?L?([1-9][0-9]{0,3})")


def function_of(kernel_name: str) -> str:
    if kernel_name.startswith("_Z"):
        return _mangled_function(kernel_name) or kernel_name
    name = kernel_name.replace("(anonymous namespace)::", "").removeprefix("void ")
    return re.split(r"[<(]", name, maxsplit=1)[0]


def _mangled_function(name: str) -> str:
    """`_ZN5aiter13allgather_vecI...` is `aiter::allgather_vec`: each part follows its length."""
    parts: list[str] = []
    end = 0
    while (length := _MANGLED_LENGTH.match(name, end)) and (not parts or name.startswith("_ZN")):
        end = length.end() + int(length[1])
        parts.append(name[length.end() : end])
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))


@lru_cache(maxsize=4096)
def known_kernel(kernel_name: str) -> Known | None:
    """Of any other library, a kernel whose own name, not its namespace, spells a collective is taken at its word."""
    function = function_of(kernel_name)
    for pattern, known in _COMPILED:
        if pattern.search(function) and re.search(known.arguments, kernel_name):
            return known
    if kernel_name.startswith("_Z") and re.search(NCCL.pattern, kernel_name):
        return NCCL  # by the types of its arguments
    own = function.rpartition("::")[2]
    found = _COLLECTIVE.search(own)
    if not found or _LOCAL.search(function) or _WITHIN_DEVICE.search(own) or _MORE_THAN_COMMUNICATION.search(own):
        return None
    return Known("", "", _op_of(found[0]))


@lru_cache(maxsize=4096)
def may_communicate(kernel_name: str) -> bool:
    """Whether a kernel that a collective's call has launched can be its work."""
    return not _LOCAL.search(function_of(kernel_name))


def needs_every_rank(kernel_name: str) -> bool:
    """False if its name allows that it is a send, a receive or a rooted collective."""
    return not _NOT_EVERY_RANK.search(kernel_name)


@lru_cache(maxsize=4096)
def operator_op(name: str) -> str | None:
    """For a library's operator that is one collective, such as `_C_custom_ar::all_reduce`."""
    _, separator, own = name.partition("::")
    found = _COLLECTIVE.search(own) if separator and not name.startswith(_PYTORCHS) else None
    return _op_of(found[0]) if found and not _MORE_THAN_COMMUNICATION.search(own) else _OPERATORS.get(name)


def _op_of(word: str) -> str:
    return op_name(word.replace("2", "to"))
