"""Trees, or a finding's collective, in the Trace Event format that Perfetto opens.

Each rank is a process, with a track for each host thread and device stream. Times count from the start of the trace,
since the format's are floats. Slices on a track must nest, so those that only overlap go to a further track.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import msgspec

from launchtree.core.detect._evidence import own_op
from launchtree.core.detect._kinds import detector_of
from launchtree.web._alignment import clock_offsets
from launchtree.wire._findings import Finding
from launchtree.wire._trees import Tree

_Event = dict[str, Any]
_Sketch = tuple[str, str, str, int | None, int | None]


class _Slice(NamedTuple):
    track: str
    category: str
    name: str
    begin_ns: int
    end_ns: int


class _Run(NamedTuple):
    """One rank's part in one collective."""

    host: list[_Slice]
    tasks: list[_Slice]
    facts: dict[str, object]


def trace_of_trees(trees: Iterable[Tree], note: Callable[[str], None]) -> Iterator[bytes]:
    attempts: defaultdict[tuple[str, str], list[Tree]] = defaultdict(list)
    for tree in trees:
        attempts[tree.job, tree.attempt].append(tree)
    return _encoded(_processes(attempts, note))


def trace_of_finding(finding: Finding) -> bytes:
    evidence, runs = finding.evidence, {}
    unlike = detector_of(finding).shows == "unlike"
    for part in evidence.parts:
        name = f"rank {part.rank}" + (f" on {part.node}" if part.node else "")
        name += " (culprit)" * (part.rank in finding.ranks) + (f": {part.state}" if part.state else "")
        op = own_op(part, unlike=unlike) or evidence.op or "collective"
        host = _slices(
            ("host", "launch", part.name or op, part.launch_begin_ns, part.launch_end_ns),
            ("host", "communication", "communication", part.communication_begin_ns, part.communication_end_ns),
        )
        tasks = _slices(("device", "task", op, part.device_begin_ns, 0))
        facts = {"group": evidence.group, "seq": evidence.seq, "tasks": part.tasks, "finding": finding.summary}
        runs[name] = [_Run(host, tasks, dict(facts))]
    start_ns = min((_start_ns(each) for each in runs.values()), default=0)
    return b"".join(_encoded((name, each, start_ns) for name, each in runs.items()))


def _processes(
    attempts: dict[tuple[str, str], list[Tree]], note: Callable[[str], None]
) -> Iterator[tuple[str, list[_Run], int]]:
    """Each rank's name, its runs, and when the trace starts on its clock."""
    for (job, attempt), trees in attempts.items():
        runs: defaultdict[int, list[_Run]] = defaultdict(list)
        for tree in trees:
            if (run := _run(tree)).host or run.tasks:
                runs[tree.rank].append(run)
        connected = clock_offsets(tree for tree in trees if tree.rank in runs)
        if len(connected) > 1:
            note(f"{job}: no collective connects {len(connected)} sets of ranks, so each set starts at 0")
        label = f" of {job} {attempt}".rstrip() if len(attempts) > 1 else ""
        for offsets in connected:
            start_ns = min(_start_ns(runs[rank]) - offset_ns for rank, offset_ns in offsets.items())
            for rank in sorted(offsets):
                yield f"rank {rank}{label}", runs[rank], start_ns + offsets[rank]


def _run(tree: Tree) -> _Run:
    thread = f"host thread {tree.thread}"
    host = _slices(
        (thread, "launch", tree.name, tree.begin_ns, tree.end_ns),
        *((thread, "communication", c.name or "communication", c.begin_ns, c.end_ns) for c in tree.communications),
    )
    tasks = _slices(
        *(
            (f"device {t.device} stream {t.stream}", "task", t.name or tree.op or tree.name, t.begin_ns, t.end_ns)
            for communication in tree.communications
            for t in communication.tasks
        )
    )
    facts: dict[str, object] = {"tree": tree.id, "op": tree.op, "group": tree.group, "seq": tree.seq}
    # A captured graph was launched once, however often it is replayed.
    return _Run(host if tree.run <= 1 else [], tasks, facts | {"bytes": tree.bytes, "run": tree.run})


def _slices(*sketches: _Sketch) -> list[_Slice]:
    return [_Slice(track, kind, name, a, b) for track, kind, name, a, b in sketches if a is not None and b is not None]


def _start_ns(runs: list[_Run]) -> int:
    return min((piece.begin_ns for run in runs for piece in (*run.host, *run.tasks)), default=0)


def _encoded(processes: Iterable[tuple[str, list[_Run], int]]) -> Iterator[bytes]:
    yield b'{"displayTimeUnit":"ns","traceEvents":['
    ids, separator = count(1), b"\n"
    for name, runs, start_ns in processes:
        for event in _events(name, runs, start_ns, ids):
            yield separator + msgspec.json.encode(event)
            separator = b",\n"
    yield b"\n]}\n"


def _events(name: str, runs: list[_Run], start_ns: int, ids: Iterator[int]) -> Iterator[_Event]:
    pid = next(ids)
    yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
    yield {"ph": "M", "pid": pid, "name": "process_sort_index", "args": {"sort_index": pid}}
    # A launch and its communications stay together.
    bundles = [run.host for run in runs if run.host] + [[task] for run in runs for task in run.tasks]
    tids: dict[str, int] = {}
    places: dict[int, _Event] = {}
    for track, bundle in _without_overlap(bundles):
        if track not in tids:
            tids[track] = next(ids)
            yield {"ph": "M", "pid": pid, "tid": tids[track], "name": "thread_name", "args": {"name": track}}
        places |= {id(s): {"pid": pid, "tid": tids[track], "ts": (s.begin_ns - start_ns) / 1000} for s in bundle}
    for run in runs:
        facts = {key: value for key, value in run.facts.items() if value is not None}
        for piece in (*run.host, *run.tasks):
            what = {"cat": piece.category, "name": piece.name, "args": facts}
            yield {"ph": "X", **places[id(piece)], "dur": max(0, piece.end_ns - piece.begin_ns) / 1000, **what}
        for task in run.tasks if run.host else ():
            if task.begin_ns >= run.host[0].begin_ns:
                arrow = {"cat": "flow", "name": "launch to task", "id": next(ids)}
                yield {"ph": "s", **places[id(run.host[0])], **arrow}
                yield {"ph": "f", "bp": "e", **places[id(task)], **arrow}


def _without_overlap(bundles: Sequence[list[_Slice]]) -> Iterator[tuple[str, list[_Slice]]]:
    busy_until: defaultdict[str, list[int]] = defaultdict(list)
    for bundle in sorted(bundles, key=lambda bundle: bundle[0].begin_ns):
        track, begin_ns = bundle[0].track, bundle[0].begin_ns
        rows = busy_until[track]
        row = next((row for row, end_ns in enumerate(rows) if end_ns <= begin_ns), len(rows))
        rows[row : row + 1] = [max(piece.end_ns for piece in bundle)]
        yield track + (f" ({row + 1})" if row else ""), bundle
