"""Translates a PyTorch profiler (Kineto) trace into events. docs/kineto.md gives the rules."""

from collections import Counter

import msgspec

from launchtree.importers._numbers import natural
from launchtree.importers._trace import Trace
from launchtree.importers.kineto._calls import find_work
from launchtree.importers.kineto._groups import Groups
from launchtree.importers.kineto._mending import mend
from launchtree.importers.kineto._ops import describe_calls
from launchtree.importers.kineto._records import Records, read_records
from launchtree.importers.kineto._steps import step_tags
from launchtree.importers.kineto._timeline import Timeline
from launchtree.wire._limits import MAX_RANK


def read_kineto(data: bytes) -> Trace:
    """Reads one rank's JSON. Raises msgspec.DecodeError if that is broken, and ValueError if it is no such trace."""
    records, warnings = _read_or_mend(data)
    work = find_work(records)
    groups = Groups(records.distributed)
    timeline = Timeline(records)
    calls = list(describe_calls(work.calls, groups, records.dropped))
    for call, info in calls:
        timeline.add_collective(call, info)
    timeline.add_replays(work.replayed, groups)
    timeline.add_compute(work.compute)
    timeline.add_operators(records.operators)
    timeline.add_tags(step_tags(records.spans, records.dropped, records.operators, calls))
    untimed = sum(kernel.times is None for kernel in records.kernels)
    if 2 * untimed > len(records.kernels):  # A few are usual at the end of a window.
        warnings.append(f"warning: {untimed:,} of its {len(records.kernels):,} kernels have no device times")
    devices = Counter(kernel.device for kernel in records.kernels)
    return Trace(
        format="kineto",
        events=[*groups.memberships(), *timeline.events()],
        rank=natural(records.distributed.get("rank"), MAX_RANK),
        world_size=groups.world_size,
        node=records.node,
        pid=records.pid,
        device=str(devices.most_common(1)[0][0]) if devices else None,
        dropped=records.dropped,
        capabilities=("operators",) if records.operators else (),
        warnings=warnings,
    )


def _read_or_mend(data: bytes) -> tuple[Records, list[str]]:
    try:
        return read_records(data), []
    except msgspec.DecodeError as error:
        fault = str(error)
    mended, places = mend(data)
    try:
        if places:
            count = f"{places:,} {'place' if places == 1 else 'places'}"
            return read_records(mended), [f"warning: the profiler wrote invalid JSON, which was mended in {count}"]
    except (msgspec.DecodeError, ValueError) as error:
        # Only the first complaint has a position in the user's file.
        fault = str(error) if "was truncated" in str(error) else fault
    raise msgspec.DecodeError(fault)
