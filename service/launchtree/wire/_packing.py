"""A large job's finished calls as rows of integers, which stage 2 reads as columns with no object for each call."""

import struct

from msgspec.structs import replace

from launchtree.wire._frames import Frame
from launchtree.wire._summaries import Call, CallKind, HostSide, Summary, Totals

LARGE_JOB_RANKS = 128
"""Smaller jobs are spared NumPy's fixed cost for each batch. Where the two break even has not been measured."""
KIND, RUN, SEQ, BYTES, STARTS_STEP, STEP, BEGIN, DURATION, DISTURBANCES = range(9)
"""Then follow the other totals, and the host's side."""
WIDTH = 19
ROW = struct.Struct(f"<{WIDTH}q")
NULL = -(2**63)
Kinds = list[CallKind] | dict[int, CallKind]
"""By the number that rows have for each."""


def is_of_large_job(report: Summary | Frame) -> bool:
    return (report.world_size or 0) >= LARGE_JOB_RANKS and report.sent_ns is not None


def packed(summary: Summary) -> Summary:
    if not summary.calls or summary.rows:
        return summary
    calls, kinds, rows = pack(summary.calls)
    return replace(summary, calls=calls, kinds=kinds, rows=rows) if rows else summary


def pack(calls: list[Call]) -> tuple[list[Call], list[CallKind], bytes]:
    """A call stays as it is if it has not finished, if its number is guessed, or if a row cannot hold its times."""
    kinds: dict[CallKind, int] = {}
    rows, rest = [], []
    for call in calls:
        totals, host = call.totals, call.host
        if totals is None or host is None or call.guessed:
            rest.append(call)
            continue
        kind = (call.group, call.op, call.group_size, call.dtype, call.uneven, call.awaited, host.name)
        try:
            row = ROW.pack(
                kinds.get(kind, len(kinds)),
                call.run,
                call.seq,
                NULL if call.bytes is None else call.bytes,
                call.starts_step,
                NULL if call.step is None else call.step,
                call.begin_ns,
                call.duration_ns,
                totals.disturbances,
                totals.exposed_ns,
                totals.elsewhere_ns,
                totals.compute_ns,
                totals.input_ns,
                host.tasks,
                NULL if host.launch_begin is None else host.launch_begin,
                NULL if host.launch_end is None else host.launch_end,
                NULL if host.communication_begin is None else host.communication_begin,
                NULL if host.communication_end is None else host.communication_end,
                NULL if host.queued is None else host.queued,
            )
        except struct.error:
            rest.append(call)
        else:
            kinds.setdefault(kind, len(kinds))
            rows.append(row)
    return rest, list(kinds), b"".join(rows)


def unpacked(summary: Summary) -> Summary:
    if not summary.rows:
        return summary
    calls = [call_of(row, summary.kinds) for row in ROW.iter_unpack(summary.rows)]
    return replace(summary, calls=[*calls, *summary.calls], kinds=[], rows=b"")


def call_of(row: tuple[int, ...], kinds: Kinds) -> Call:
    kind, run, seq, size, starts_step, step, begin_ns, duration_ns, disturbances, a, b, c, d, tasks, *times = row
    group, op, group_size, dtype, uneven, awaited, name = kinds[kind]
    host = HostSide(name, tasks, *[None if ns == NULL else ns for ns in times])
    return Call(
        group,
        seq,
        run,
        op,
        group_size,
        None if size == NULL else size,
        dtype,
        uneven,
        False,
        bool(starts_step),
        begin_ns,
        duration_ns,
        Totals(a, b, c, d, disturbances),
        host,
        None if step == NULL else step,
        awaited,
    )
