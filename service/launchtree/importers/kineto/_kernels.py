"""The kernels and operators that communicate, and are not called through PyTorch's process groups.

A kernel is known by its function's name and namespaces, without template and function arguments.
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


NCCL = Known("NCCL, RCCL, MSCCL", r"(?i:(?<![a-z_])(?:nccl|rccl|msccl(?!pp)))", None)
KERNELS = (
    NCCL,
    Known("vLLM, SGLang, AITER", r"cross_device_reduce_[12]stage", "all_reduce"),
    Known("vLLM, SGLang, AITER", r"allreduce_prototype_(?:one|two)shot", "all_reduce"),
    Known("SGLang", r"allreduce_LL_[12]node", "all_reduce"),
    Known("TensorRT-LLM", r"(?:one|two)ShotAllReduceKernel", "all_reduce"),
    Known("TensorRT-LLM", r"allreduce_fusion_kernel_(?:one|two)shot", "all_reduce"),
    Known("TensorRT-LLM", r"moeA2A(?:Dispatch|Combine)Kernel", "all_to_all"),
    Known("AITER", r"reduce_scatter_cross_device_store", "all_reduce"),
    Known("DeepEP", r"deep_ep.*(?:intranode|internode).*(?<!get_)(?:dispatch|combine)", "all_to_all"),
    Known("symmetric memory", r"(?:multimem|one_shot|two_shot)_\w*all_reduce_kernel", "all_reduce"),
    Known("symmetric memory", r"multimem_all_gather_kernel", "all_gather"),
)
_COMPILED = [(re.compile(known.pattern), known) for known in KERNELS]
_COLLECTIVE = re.compile(r"all_?reduce|all_?gather|reduce_?scatter|all_?(?:to|2)_?all", re.IGNORECASE)
_LOCAL = re.compile(r"^(?:at::|triton_(?:poi|red|per|tem|for)_|Mem(?:cpy|set))|(?i:warp|block)")
"""PyTorch's own kernels, those that Inductor names after a neighbour, and reductions within a device."""
_MORE_THAN_COMMUNICATION = re.compile(
    r"matmul|gemm|(?<![a-z])mm(?![a-z])|init|regist|meta|buffer|destroy|workspace", re.I
)
_NOT_EVERY_RANK = re.compile(r"SendRecv|Broadcast|Kernel_Reduce_(?!Scatter)")
_PYTORCHS = ("aten::", "c10d::", "_c10d_functional", "autograd::", "torch::", "_dtensor::", "profiler::")


def function_of(kernel_name: str) -> str:
    name = kernel_name.replace("(anonymous namespace)::", "").removeprefix("void ")
    return re.split(r"[<(]", name, maxsplit=1)[0]


@lru_cache(maxsize=4096)
def known_kernel(kernel_name: str) -> Known | None:
    """Of any other library, a kernel whose name spells a collective is taken at its word."""
    function = function_of(kernel_name)
    known = next((known for pattern, known in _COMPILED if pattern.search(function)), None)
    if known is None and not _LOCAL.search(function) and not _MORE_THAN_COMMUNICATION.search(function):
        found = _COLLECTIVE.search(function)
        known = Known("", "", _op_of(found[0])) if found else None
    return known


@lru_cache(maxsize=4096)
def may_communicate(kernel_name: str) -> bool:
    """Whether a kernel that a collective's call has launched can be its work."""
    return not _LOCAL.match(function_of(kernel_name))


def needs_every_rank(kernel_name: str) -> bool:
    """False if its name allows that it is a send, a receive or a rooted collective."""
    return not _NOT_EVERY_RANK.search(kernel_name)


@lru_cache(maxsize=4096)
def operator_op(name: str) -> str | None:
    """For a library's operator that is one collective, such as `_C_custom_ar::all_reduce`."""
    _, separator, own = name.partition("::")
    found = _COLLECTIVE.search(own) if separator and not name.startswith(_PYTORCHS) else None
    return _op_of(found[0]) if found and not _MORE_THAN_COMMUNICATION.search(own) else None


def _op_of(word: str) -> str:
    return op_name(word.replace("2", "to"))
