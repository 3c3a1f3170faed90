"""Says what each call is, and numbers it so that all ranks give one collective the same number.

Calls are numbered in launch order, also those whose work is missing from the trace: a peer may have it.
"""

import re
from collections import Counter, defaultdict
from typing import Any

from launchtree.importers._numbers import natural
from launchtree.importers.kineto._calls import TracedCall
from launchtree.importers.kineto._groups import UNNAMED, Group, Groups, group_size
from launchtree.importers.kineto._kernels import known_kernel, needs_every_rank, operator_op
from launchtree.importers.kineto._records import text
from launchtree.importers.kineto._sizes import size_from_arguments, size_from_operators, size_from_shapes
from launchtree.wire._collectives import NEED_EVERY_RANK, is_v_variant, op_name
from launchtree.wire._events import OpInfo
from launchtree.wire._limits import MAX_RANK

_POINT_TO_POINT = ("send", "recv")
_COLLECTIVES = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "gather", "scatter"}
_KNOWN = {*_COLLECTIVES, *_POINT_TO_POINT, "barrier"}
_GLOO_WORKERS = 2
"""The threads that gloo starts for a group."""


def _arguments(call: TracedCall) -> dict[str, Any]:
    """Those of the outermost `record_param_comms`, or else the copy that Kineto puts on the kernel."""
    holders = [span.args for span in call.spans] + [kernel.args for kernel in call.kernels]
    return next((args for args in holders if args and text(args.get("Collective name"))), {})


def _is_symmetric(args: dict[str, Any]) -> bool:
    """Symmetric memory describes its calls as a group does, but with a `Seq` of 0 and not always by their operation."""
    return str(args.get("Collective name")).startswith("symm_mem::")


def _spelling(call: TracedCall, args: dict[str, Any]) -> str | None:
    if call.direct and not args:
        return operator_op(call.spans[-1].name)
    names = [text(args.get("Collective name")), *(span.name for span in call.spans), call.gloo and call.gloo.name]
    by_kernel = [known.op for kernel in call.kernels if (known := known_kernel(kernel.name))]
    names = [*by_kernel, *names] if _is_symmetric(args) else [*names, *by_kernel]
    return next((name for name in names if name and name != "record_param_comms"), None)


def _op(spelling: str | None) -> str | None:
    if spelling is None:
        return None
    op = "barrier" if "barrier" in spelling else op_name(spelling)
    return None if op == "coalesced" else op


def _peer(call: TracedCall, args: dict[str, Any], group: Group) -> int | None:
    """`Dst Rank` and `Src Rank` are global. All else counts within the group."""
    peer = natural(args.get("Dst Rank", args.get("Src Rank")), MAX_RANK)
    if peer is not None and (group.members is None or peer in group.members):
        return peer
    stated = [args.get("Rank")]
    for span in call.spans:
        if arrow := re.search(r"(?:->|<-)(\d+)$", span.name):
            stated.append(arrow[1])
        elif span.name in ("c10d::send", "c10d::recv_") and isinstance(inputs := span.arg("Concrete Inputs"), list):
            stated += inputs[2:3]
    return group.global_rank(next((rank for rank in map(natural, stated) if rank is not None), None))


def _describe(call: TracedCall, args: dict[str, Any], group: Group | None) -> OpInfo:
    spelling = _spelling(call, args)
    info = OpInfo(0, call.begin_ns, _op(spelling), group.id if group else None)
    info.group_size = (group.size if group else None) or group_size(args.get("Group size"))
    libraries = [span for span in call.spans if span.in_library]
    info.bytes, info.dtype = size_from_arguments(args)
    if call.direct and not args:
        info.bytes, info.dtype = size_from_operators(info.op, info.group_size, call.spans)
    elif info.bytes is None and info.dtype is None and len(libraries) <= 1:
        operator = call.spans[0] if call.spans and call.spans[0].name.startswith("c10d::") else None
        library = libraries[0] if libraries else call.gloo
        info.bytes, info.dtype = size_from_shapes(info.op, info.group_size, operator, library)
    # No spelling of all-to-all promises equal parts, and PyTorch runs other uneven calls as a batch of small ones.
    info.uneven = info.op == "all_to_all" or is_v_variant(spelling or "") or len(libraries) > 1
    return info


def _describe_batch(info: OpInfo, members: list[OpInfo]) -> None:
    """`nccl:coalesced` launches the work of the calls just before it, and says nothing about them."""
    first = members[0]
    if any(member.group != first.group for member in members):
        return
    info.group, info.group_size = first.group, first.group_size
    if all(member.op in _POINT_TO_POINT for member in members):
        info.op, info.uneven = "batch_send_recv", True
    elif all(member.op == first.op for member in members):
        info.op, info.seq, info.guessed = first.op, first.seq, first.guessed
        info.uneven = any(member.uneven for member in members)
        if all(member.dtype == first.dtype and member.bytes is not None for member in members):
            info.dtype, info.bytes = first.dtype, natural(sum(member.bytes or 0 for member in members))


def _needs_every_rank(call: TracedCall, spelling: str | None) -> bool:
    if spelling is not None:
        return bool(call.kernels) and _op(spelling) in NEED_EVERY_RANK - {None}
    return bool(call.kernels) and all(needs_every_rank(kernel.name) for kernel in call.kernels)


class _Numbers:
    """PyTorch's `Seq` for a group's collectives where it has them, and a count from 0 for everything else."""

    def __init__(self, groups_with_seq: set[str]) -> None:
        self._groups_with_seq = groups_with_seq
        self._counts: Counter[object] = Counter()

    def assign(self, info: OpInfo, call: TracedCall, args: dict[str, Any], group: Group) -> None:
        series: object = group.id
        if info.op in _POINT_TO_POINT:
            # Their `Seq` counts a rank's transfers with all its peers, so the two ends disagree on it.
            info.peer = _peer(call, args, group)
            if info.peer is None:
                return
            series = (group.id, info.op, info.peer)
        elif info.op == "batch_send_recv" or (info.op is None and group.id != UNNAMED):
            return
        elif group.id in self._groups_with_seq:
            info.seq = natural(args.get("Seq"))
            return
        if call.launched:
            info.seq, info.guessed = self._counts[series], True
            self._counts[series] += 1


def describe_calls(calls: list[TracedCall], groups: Groups, dropped: Counter[str]) -> list[tuple[TracedCall, OpInfo]]:
    """The calls that have work in the trace, each with an OpInfo whose thread is still to be set."""
    arguments = [_arguments(call) for call in calls]
    stated = [groups.stated(args) for args in arguments]
    numbers = _Numbers(
        {
            group.id
            for group, args in zip(stated, arguments, strict=True)
            if group and natural(args.get("Seq")) is not None and not _is_symmetric(args)
        }
    )
    # Each group has a stream, or worker threads, of its own.
    streams = {(kernel.device, kernel.stream) for call in calls for kernel in call.kernels}
    workers = {call.gloo.thread for call in calls if call.gloo and op_name(call.gloo.name) not in _POINT_TO_POINT}
    only_nccl = groups.only("nccl", len(streams) == 1)
    only_gloo = groups.only("gloo", 0 < len(workers) <= _GLOO_WORKERS)

    described = []
    workless: dict[int | None, list[OpInfo]] = defaultdict(list)
    for call, args, group in zip(calls, arguments, stated, strict=True):
        has_work = bool(call.kernels or call.gloo)
        is_nccl = bool(call.kernels or args) or any(span.in_library for span in call.spans)
        spelling = _spelling(call, args)
        if not (has_work or is_nccl or _op(spelling) in _KNOWN):
            continue  # such as the `record_param_comms` of a wait, in a version that does not name it
        if group is None and "Group size" not in args:
            is_pytorchs = bool(call.gloo or args or (call.spans and not call.direct))
            group = (only_nccl if is_nccl else only_gloo) if is_pytorchs and spelling else None
            if group is None and call.launched and _needs_every_rank(call, spelling):
                group = groups.unnamed(len(streams) == 1)
        if group and _is_symmetric(args):
            group = groups.alias(f"{group.id[:200]}:symm_mem", group) if _needs_every_rank(call, spelling) else None
        info = _describe(call, args, group)
        if group:
            numbers.assign(info, call, args, group)
        earlier = workless[call.spans[0].thread if call.spans else None]
        if has_work:
            if earlier and info.op is None and spelling:
                _describe_batch(info, earlier)
            elif earlier:
                dropped["collective_without_kernel"] += len(earlier)
            earlier.clear()
            described.append((call, info))
        elif info.op:
            earlier.append(info)
    if left := sum(map(len, workless.values())):
        dropped["collective_without_kernel"] += left
    return described
