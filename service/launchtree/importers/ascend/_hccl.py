"""What an HCCL op's record means: its operation, size, group and place in the group's order."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from launchtree.importers.ascend._records import Op, Transfer
from launchtree.wire._collectives import POINT_TO_POINT, is_v_variant, op_name
from launchtree.wire._events import OpInfo
from launchtree.wire._limits import MAX_INTEGER

ROUNDING_NS = 1000
"""How far apart two exported times may be and still mean the same moment."""

_DTYPES = {
    **{f"{sign}INT{bits}": (f"{sign.lower()}int{bits}", bits // 8) for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    "INT128": ("int128", 16),
    "BFP16": ("bfloat16", 2),
    "BF16": ("bfloat16", 2),
    "HIF8": ("hifloat8", 1),
    "FP8E4M3": ("float8_e4m3fn", 1),
    "FP8E5M2": ("float8_e5m2", 1),
    "FP8E8M0": ("float8_e8m0fnu", 1),
}
_COUNTED_PER_RANK = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
_NAME = re.compile(r"(?P<item>.*)_(?P<group>\d{1,20})_(?P<ordinal>-?\d{1,18})_\d+")
_ROW_NAME = re.compile(r"Group (?!\d{1,4} )(.+) Communication")
"""Older exports number their rows from 0, which means nothing to another rank."""


@dataclass
class HcclCall:
    """One launch of a collective, with its runs in order. Only a captured graph's has several."""

    name: str
    group: str | None
    ordinal: int | None
    """The vendor's count of the group's ops in this capture, sends and receives included."""
    runs: list[Op] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)

    @property
    def op(self) -> str:
        return op_name(self.name)


def calls_of(ops: Iterable[Op], transfers: Iterable[Transfer]) -> list[HcclCall]:
    """Ops are named `<item>_<last digits of the group's hash>_<ordinal>_<run>`."""
    calls: dict[object, HcclCall] = {}
    rows = defaultdict(list)
    for index, op in enumerate(sorted(ops, key=lambda op: op.end_ns)):
        row = _ROW_NAME.fullmatch(op.row_name)
        key: object
        if name := _NAME.fullmatch(op.name):
            ordinal = int(name["ordinal"])
            key = (op.device, op.row, op.connection, name["item"], name["group"], ordinal)
            call = HcclCall(name["item"], row[1] if row else name["group"], ordinal if ordinal >= 0 else None)
        else:
            key, call = index, HcclCall(op.name, row[1] if row else None, None)
        call = calls.setdefault(key, call)
        call.runs.append(op)
        rows[op.device, op.row].append((op, call))
    for transfer in transfers:
        if runs := rows.get((transfer.device, transfer.row)):
            run_ending(runs, transfer.end_ns)[1].transfers.append(transfer)
    return list(calls.values())


def count_on(calls: Iterable[HcclCall]) -> None:
    """Each iteration that is exported alone counts from 0 again. The calls are in the order that they ended."""
    seen: dict[object, set[int]] = defaultdict(set)
    before: Counter[object] = Counter()
    for call in calls:
        if call.ordinal is not None:
            key = (call.group, "Aicpu" in call.name)
            if call.ordinal in seen[key]:
                before[key] += max(seen.pop(key)) + 1
            seen[key].add(call.ordinal)
            call.ordinal += before[key]


def run_ending(runs: Sequence[tuple[Op, HcclCall]], end_ns: int) -> tuple[Op, HcclCall]:
    """Of runs sorted by their end, the one that a step belongs to: a master stream outlasts its slaves."""
    return runs[min(bisect_left(runs, end_ns - ROUNDING_NS, key=lambda run: run[0].end_ns), len(runs) - 1)]


def describe(calls: Sequence[HcclCall]) -> list[OpInfo]:
    """One `OpInfo` for each call, with its thread and time still to be set."""
    sizes = _group_sizes(calls)
    infos = [_describe(call, call.runs[0].group_size or sizes.get(call.group)) for call in calls]
    _number(calls, infos)
    return infos


def _describe(call: HcclCall, group_size: int | None) -> OpInfo:
    first, op, uneven = call.runs[0], call.op, is_v_variant(call.name)
    dtype, width = _DTYPES.get(first.dtype.upper(), (None, None))
    factor = group_size if op in _COUNTED_PER_RANK and not uneven else 1
    size = first.count * width * factor if first.count is not None and width and factor else None
    return OpInfo(
        thread=0,
        time_ns=0,
        op=op,
        group=call.group,
        group_size=group_size,
        bytes=size if size is not None and size <= MAX_INTEGER else None,
        dtype=dtype,
        uneven=uneven,
        algorithm=first.algorithm or None,
    )


def _group_sizes(calls: Iterable[HcclCall]) -> dict[str | None, int]:
    """Sizes that the peers show. In a ring, or across hosts, a rank meets only some of its group: no size then."""
    met: dict[str | None, set[int]] = defaultdict(set)
    partial: set[str | None] = {None}
    meshed = set()
    for call in calls:
        if "MESH" in call.runs[0].algorithm.upper():
            meshed.add(call.group)
        for transfer in call.transfers:
            if transfer.remote:
                partial.add(call.group)
            if call.op not in POINT_TO_POINT:
                met[call.group].update((transfer.rank, transfer.peer))
    return {
        group: len(ranks)
        for group, ranks in met.items()
        # Ranks 0, 1 and 2 are also all that rank 1 sees of any ring.
        if group not in partial and len(ranks) == max(ranks) + 1 and (len(ranks) != 3 or group in meshed)
    }


def _number(calls: Sequence[HcclCall], infos: Sequence[OpInfo]) -> None:
    """Collectives keep the vendor's ordinal, less the point-to-point ops before them, which differ by rank."""
    exchanges: Counter[object] = Counter()
    taken = set()
    # The AI CPU's ops have ordinals of their own, and get a number only where no ordinary op has it.
    order = sorted(zip(calls, infos, strict=True), key=lambda pair: ("Aicpu" in pair[0].name, pair[0].ordinal or 0))
    for call, info in order:
        if call.ordinal is None:
            continue
        if info.op in POINT_TO_POINT:
            exchanges[call.group] += 1
            peers = frozenset(transfer.peer for transfer in call.transfers)
            # `info.peer` stays unset: this is a rank within the group, and the file does not list its members.
            if len(peers) == 1 and info.op != "batch_send_recv":
                info.seq = exchanges[call.group, info.op, peers]
                exchanges[call.group, info.op, peers] += 1
        elif (seq := call.ordinal - exchanges[call.group]) >= 0 and (call.group, seq) not in taken:
            info.seq = seq
            taken.add((call.group, seq))
        info.guessed = info.seq is not None
