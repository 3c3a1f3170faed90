"""How a simulated attempt fails to start or ends early, as its ranks and their witnesses tell it.

A culprit's launcher stops the other ranks of its node. The calls of those on other nodes fail.
"""

import random
from collections.abc import Iterator

from msgspec.structs import replace

from launchtree.simulation._faults import Fault
from launchtree.simulation._scenario import RANKS_PER_NODE
from launchtree.simulation._source import STUCK, WAITING, Source
from launchtree.wire._endings import EXCEPTION, EXIT_STATUS, LAUNCHER, OUTSIDE, SIGNAL, Ending, StackFrame
from launchtree.wire._frames import JOINING, RENDEZVOUS, WITNESS, WITNESS_SUFFIX, WITNESSED, Frame

Timed = tuple[float, Frame]
TEARDOWN_NS = 2e9
"""By then every rank has gone."""
_CULPRITS = {
    "exception": Ending(EXCEPTION, 0, "ValueError", "the batch is empty", stack=STUCK),
    "signal": Ending(SIGNAL, 0, signal="SIGKILL"),
    "exit_status": Ending(EXIT_STATUS, 0, status=1),
}
_VICTIM = Ending(EXCEPTION, 0, "RuntimeError", "Connection reset by peer", after_peer=True, stack=WAITING)
_JOINING = (StackFrame("train.py", 20, "main"), StackFrame("distributed_c10d.py", 1800, "init_process_group"))


def finish(source: Source, time: float, rng: random.Random) -> Iterator[Timed]:
    return _end(source, time, Ending(EXIT_STATUS, 0, status=0), rng)


def end_early(source: Source, fault: Fault, step: int, time: float, rng: random.Random) -> Iterator[Timed]:
    """One rank's last frames, if the fault ends the attempt at this time, in this step of its own."""
    rank = source.header.rank
    same_node = rank // RANKS_PER_NODE == fault.rank // RANKS_PER_NODE
    if fault.kind == "cancel":
        return _end(source, time + rng.uniform(0, 5e7), Ending(SIGNAL, 0, signal="SIGTERM", stopped_by=OUTSIDE), rng)
    if fault.kind == "lost" and same_node:
        return source.close(time, None, rng)
    if rank == fault.rank:
        return _end(source, time, replace(_CULPRITS[fault.kind], steps=step), rng)
    ending = Ending(SIGNAL, 0, signal="SIGTERM", stopped_by=LAUNCHER) if same_node else _VICTIM
    return _end(source, time + rng.uniform(1e6, 1e9), ending, rng)


def await_start(source: Source, *, late: bool, until: float, joins: bool, interval: float) -> Iterator[Timed]:
    """A rank's provisional source, while one rank keeps the others out of their process group."""
    header = replace(
        source.header,
        source=f"{source.header.source}/joining",
        capabilities=(JOINING, WITNESSED),
        phase="setup" if late else RENDEZVOUS,
        stack=STUCK if late else _JOINING,
    )
    last = int(until // interval)
    for seq in range(last + 1):
        ended = "closed" if joins and seq == last else None
        yield seq * interval, replace(header, seq=seq, sent_ns=source.clock(seq * interval), ended=ended)


def _end(source: Source, time: float, ending: Ending, rng: random.Random) -> Iterator[Timed]:
    """A rank can report an exception or an exit itself. Its witness reports every end."""
    ending = replace(ending, time_ns=source.clock(time))
    ended = {EXCEPTION: "error", EXIT_STATUS: "exit"}.get(ending.cause)
    for at, frame in source.close(time, ended, rng):
        yield at, replace(frame, ending=ending) if frame.ended == "error" else frame
    header, later = source.header, time + rng.uniform(1e8, 5e8)
    ended = "exit" if ending.is_orderly else "error"
    fields = {"capabilities": (WITNESS,), "sent_ns": source.clock(later), "ending": ending, "ended": ended}
    yield later, replace(header, source=header.source + WITNESS_SUFFIX, **fields)
