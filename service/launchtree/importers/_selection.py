"""Tells a job's own traces from what else lies among them, and the parts of one export from several ranks."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from launchtree.importers._discovery import (
    Candidate,
    Outcome,
    absolute,
    device_rank,
    process_of,
    rank_in,
    timestamp_of,
)
from launchtree.importers._files import plain_name
from launchtree.importers._formats import CHROME_TRACE

NO_RANK = "of no rank, with neither kernels nor collectives"
OTHER_SERIES = "another set of traces of the same ranks; name its files to read it"

_MSPROF_PART = re.compile(
    r"msprof(?:_(?P<device>\d{1,4})(?P<iteration>(?:_\d{1,10}){0,2}))?"
    r"(?P<slice>_slice(?:_\d+){1,2})?(?:_\d{13,})?\.json"
)
_PID = re.compile(r"_(\d+)\.(?:\w+\.)?\d{13,}")
"""PyTorch's default name is `<host>_<pid>.<time>`."""
_PREPARATION = re.compile(r"capture|warm.?up", re.IGNORECASE)


def select(neighbours: list[Candidate], outcome: Outcome) -> list[Candidate]:
    """Of the files in one folder, or named side by side, those that can stand for a rank."""
    kept = _without_bystanders(_gather_parts(neighbours), outcome)
    _forget_host_numbers(kept)
    return kept


def _gather_parts(found: list[Candidate]) -> list[Candidate]:
    """msprof writes `msprof[_<device>[_<model>][_<iteration>]][_slice_<n>][_<time of export>].json`."""
    exports: dict[tuple[Path, str], list[Candidate]] = defaultdict(list)
    for candidate in found:
        name = _MSPROF_PART.fullmatch(plain_name(candidate.path))
        if name and candidate.format is CHROME_TRACE:
            folder = absolute(candidate.path).parent
            # Copied out of their capture's folder, files that differ in one number only may be two ranks'.
            if candidate.capture.parent != folder or name["iteration"] or name["slice"]:
                exports[folder, name["device"] or ""].append(candidate)
    devices: dict[Path, str] = {}
    absorbed: set[int] = set()
    for (_, device), parts in sorted(exports.items()):
        first, *others = sorted(parts, key=lambda part: [*map(int, re.findall(r"\d+", part.path.name))])
        first.parts = list(dict.fromkeys(part.path for part in others if part.path != first.path))
        absorbed.update(map(id, others))
        if device and devices.setdefault(first.capture, device) != device:
            first.capture /= f"device_{device}"
            first.rank = device_rank(first.capture)
    return [candidate for candidate in found if id(candidate) not in absorbed]


def _without_bystanders(found: list[Candidate], outcome: Outcome) -> list[Candidate]:
    """A server's front end, a launcher or a data loader may be profiled beside the ranks."""
    traces = [candidate for candidate in found if candidate.format]
    holders: dict[int | None, list[Candidate]] = defaultdict(list)
    for trace in traces:
        if trace.rank is not None:
            holders[trace.rank].append(trace)

    @cache
    def workers() -> set[str]:
        return {_shape(trace) for trace in traces if trace.stated or trace.works}

    def stands_by(trace: Candidate) -> bool:
        rivals = [other for other in holders[trace.rank] if process_of(other) != process_of(trace)]
        if rivals and trace.works is False and any(other.works for other in rivals):
            return True
        if trace.stated or len(traces) == 1 or trace.works is not False:
            return False
        # A rank that did nothing is still numbered and named like its peers.
        return bool(workers()) and (trace.rank is None or _shape(trace) not in workers())

    bystanders = {id(trace): trace.path for trace in traces if stands_by(trace)}
    outcome.passed_over[NO_RANK] += bystanders.values()
    return [candidate for candidate in found if id(candidate) not in bystanders]


def _forget_host_numbers(found: list[Candidate]) -> None:
    """`worker-0` in the names of several processes' files is their host."""
    pids: dict[tuple[Path, str], dict[str, list[Candidate]]] = defaultdict(lambda: defaultdict(list))
    for candidate in found:
        if pid := _PID.search(candidate.path.name):
            host = candidate.path.name[: pid.start()]
            if rank_in(host) is not None and "rank" not in host.lower():
                pids[candidate.capture.parent, host][pid[1]].append(candidate)
    for processes in pids.values():
        for candidate in (each for files in processes.values() for each in files):
            if len(processes) > 1 and not candidate.stated:
                candidate.rank = None


@dataclass
class _Series:
    """Recordings whose paths differ in numbers only: of ranks, processes, windows and times."""

    traces: list[Candidate] = field(default_factory=list)
    ranks: set[int | None] = field(default_factory=set)


def one_series(found: list[Candidate], root: Path, outcome: Outcome) -> list[Candidate]:
    """Where several series have a rank, one is the job. The others go whole, since a mixture compares unlike work."""
    series: dict[str, _Series] = defaultdict(_Series)
    for candidate in found:
        if candidate.format and candidate.rank is not None:
            series[_shape(candidate)].traces.append(candidate)
            series[_shape(candidate)].ranks.add(candidate.rank)
    taken: set[int | None] = set()
    left_out: dict[int, Path] = {}
    for each in _best_first(list(series.values()), root):
        if taken.isdisjoint(each.ranks):
            taken |= each.ranks
        else:
            left_out |= {id(trace): trace.path for trace in each.traces}
    outcome.passed_over[OTHER_SERIES] += left_out.values()
    return [candidate for candidate in found if id(candidate) not in left_out]


def _best_first(series: list[_Series], root: Path) -> list[_Series]:
    """A job's preparation is profiled before its work, often into a subfolder, and a graph's capture runs nothing."""
    holders = Counter(rank for each in series for rank in each.ranks)
    widest = max((len(each.ranks) for each in series), default=0)

    def standing(each: _Series) -> tuple[int, ...]:
        capture, contested = each.traces[0].capture, any(holders[rank] > 1 for rank in each.ranks)
        return (
            contested and not any(trace.communicates for trace in each.traces),
            len(_PREPARATION.findall(str(capture).removeprefix(str(absolute(root))))),
            2 * len(each.ranks) < widest or len(each.ranks) == 1,
            len(capture.parts),
        )

    judged = [(standing(each), max(map(timestamp_of, each.traces)), each) for each in series]
    latest: dict[tuple[tuple[int, ...], int | None], int] = defaultdict(int)
    for level, stamp, each in judged:
        for rank in each.ranks:
            latest[level, rank] = max(latest[level, rank], stamp)

    def order(level: tuple[int, ...], stamp: int, each: _Series) -> tuple[int, ...]:
        """A series without a time in its names is neither earlier nor later than another."""
        size = 0
        with suppress(OSError):
            size = sum(trace.path.stat().st_size for trace in each.traces)
        return *level, any(0 < stamp < latest[level, rank] for rank in each.ranks), -size

    return [each for _, _, each in sorted(judged, key=lambda row: order(*row))]


def _shape(candidate: Candidate) -> str:
    return re.sub(r"PROF_\w+|\d+", "", str(candidate.capture))
