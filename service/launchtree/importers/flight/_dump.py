"""One rank's dump: its calls, and what the dump says of each by itself."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from msgspec import Struct

from launchtree.importers.flight._document import CodeFrame, Document, Entry, GroupStatus
from launchtree.importers.kineto._sizes import _dtype
from launchtree.wire._collectives import is_v_variant, op_name
from launchtree.wire._endings import Stack, StackFrame
from launchtree.wire._limits import MAX_INTEGER, MAX_RANK, MAX_STACK, MAX_TEXT

_COALESCED = "coalesced"
_PEER = re.compile(r"(?:send \d+->|recv \d+<-)(\d{1,7})$")
_NATIVE = re.compile(r"^$|\?\?$|\.(c|cc|cpp|cu|h|hpp|so)$")
_NAME_LENGTH = MAX_TEXT // 2


class State(Enum):
    FINISHED = auto()
    RETIRED = auto()
    """Gloo says no more, whether a call has finished or failed."""
    QUEUED = auto()
    """The device has not reached it. Only a dump with timing tells that from the next."""
    OPEN = auto()
    FAILED = auto()


class Call(Struct, gc=False):
    group: str
    seq: int
    op: str
    bytes: int | None
    dtype: str | None
    uneven: bool
    peer: int | None
    """Of a send or a receive, as a rank within the group."""
    state: State
    entered_ns: int
    timeout_ns: int
    stack: Stack

    @property
    def is_over(self) -> bool:
        return self.state is State.FINISHED or self.state is State.RETIRED


@dataclass
class Dump:
    calls: list[Call] = field(default_factory=list)
    members: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By group. Gloo files the last group that it made under the empty name."""
    default_group: str | None = None
    default_status: GroupStatus | None = None
    wrapped: bool = False
    """Its earlier calls have been overwritten, or were left out."""
    latest_ns: int = 0
    taken_ns: int | None = None
    """When the dump was taken, where it shows that."""
    misnumbered: set[str] = field(default_factory=set)
    """Groups in which batches of sends and receives use up the numbers of collectives, unevenly between ranks."""
    dropped: Counter[str] = field(default_factory=Counter)


def dump_of(document: Document) -> Dump:
    entries = document.entries
    dump = Dump(wrapped=entries[0].record_id > 0 if entries else bool(document.pg_status))
    dump.default_status = document.pg_status.get("0")
    described = {name[:_NAME_LENGTH]: config.desc for name, config in document.pg_config.items()}
    for name, config in document.pg_config.items():
        if ranks := _ranks(config.ranks if isinstance(config.ranks, str) else str(config.ranks)):
            dump.members[name[:_NAME_LENGTH]] = ranks
    timed = {entry.process_group[0] for entry in entries if entry.time_discovered_started_ns}
    batches: dict[str, list[Call]] = {}
    before: dict[str, Entry] = {}
    for entry in entries:
        call = _call(entry, entry.process_group[0] in timed)
        group, previous = call.group, before.get(call.group)
        before[group], described[group] = entry, entry.process_group[-1]
        _note_times(dump, entry)
        batch = batches.pop(group, [])
        if previous and previous.p2p_seq_id != entry.p2p_seq_id:
            batch = []
        if call.op in ("send", "recv"):
            if previous and previous.collective_seq_id != entry.collective_seq_id:
                dump.misnumbered.add(group)
            # The calls of a batch are never updated. The entry that follows them stands for all.
            if not entry.retired and entry.state == "scheduled":
                batch.append(call)
                batches[group] = batch
            dump.calls.append(call)
        elif call.op == _COALESCED and (
            (batch and batch[-1].seq == call.seq) or (dump.wrapped and entry is entries[0])
        ):
            for part in batch:
                part.state = call.state
        else:
            _add_collective(dump.calls, call)
    dump.default_group = next((name for name, desc in described.items() if desc == "default_pg" or name == "0"), None)
    return dump


def _add_collective(calls: list[Call], call: Call) -> None:
    """The parts of a coalesced collective share its number, and the last entry stands for all."""
    while calls and calls[-1].peer is None and (calls[-1].group, calls[-1].seq) == (call.group, call.seq):
        calls.pop()
    calls.append(call)


def _note_times(dump: Dump, entry: Entry) -> None:
    """A call's state is looked up when it is retired, and otherwise only for the dump."""
    seen_ns = max(entry.time_discovered_started_ns or 0, entry.time_discovered_completed_ns or 0)
    dump.latest_ns = max(dump.latest_ns, entry.time_created_ns, seen_ns)
    if seen_ns and not entry.retired:
        dump.taken_ns = max(dump.taken_ns or 0, seen_ns)


def _call(entry: Entry, timed: bool) -> Call:
    op, uneven, peer = _operation(entry.profiling_name[:MAX_TEXT])
    size = dtype = None
    # Ranks other than the root record a placeholder in a gather or a scatter, and a barrier's tensor is not the user's.
    if entry.input_dtypes and op not in ("gather", "scatter", "barrier"):
        dtype, width = _element(entry.input_dtypes[0][:MAX_TEXT])
        size = width and width * max(_elements(entry.input_sizes), _elements(entry.output_sizes))
    return Call(
        entry.process_group[0][:_NAME_LENGTH],
        entry.collective_seq_id,
        op,
        size if size is not None and size <= MAX_INTEGER else None,
        dtype,
        uneven,
        peer,
        _state(entry, timed),
        entry.time_created_ns,
        max(0, entry.timeout_ms) * 10**6,
        _stack(entry.frames),
    )


def _state(entry: Entry, timed: bool) -> State:
    if entry.state == "completed":
        return State.FINISHED
    if entry.retired:
        return State.RETIRED if entry.profiling_name.startswith("gloo:") else State.FAILED
    return State.QUEUED if timed and entry.state == "scheduled" else State.OPEN


_element = lru_cache(maxsize=256)(_dtype)


@lru_cache(maxsize=4096)
def _operation(name: str) -> tuple[str, bool, int | None]:
    """Its name, whether ranks may differ in size, and its peer."""
    op = "barrier" if "barrier" in name else op_name(name)
    peer = _PEER.search(name)
    return op[:MAX_TEXT], op == "all_to_all" or "sparse" in name or is_v_variant(name), int(peer[1]) if peer else None


def _elements(shapes: list[list[int]]) -> int:
    total = 0
    for shape in shapes:
        elements = 1
        for length in shape:
            elements = min(elements * abs(length), MAX_INTEGER + 1)
        total += elements
    return total


@lru_cache(maxsize=256)
def _ranks(text: str) -> tuple[int, ...]:
    ranks = tuple(dict.fromkeys(int(number[:9]) for number in re.findall(r"\d+", text)))
    return ranks if max(ranks, default=0) <= MAX_RANK else ()


@lru_cache(maxsize=1024)
def _stack(frames: tuple[CodeFrame, ...]) -> Stack:
    """C++ frames, which are recorded on request, would crowd out the user's."""
    kept = [frame for frame in frames if not _NATIVE.search(frame.filename[-8:])] or frames
    return tuple(
        StackFrame(frame.filename[-MAX_TEXT:], min(max(frame.line, 0), MAX_INTEGER), frame.name[:MAX_TEXT])
        for frame in reversed(kept[:MAX_STACK])
    )
