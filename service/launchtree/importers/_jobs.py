"""Decides which files make up which job, so that no job has a rank twice."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from launchtree.importers._discovery import Candidate, Outcome, absolute, discover, process_of, timestamp_of
from launchtree.importers._files import plain_name, shown
from launchtree.importers._formats import FORMATS
from launchtree.importers._selection import one_series, select

SAME_RECORDING = "another export of a recording that was read"
SAME_RANK = "another recording of a rank that was read"

Choice = list[Candidate]
"""The files that could stand for one rank, the best first."""


@dataclass
class Job:
    roots: list[Path]
    choices: list[Choice]
    name: str = ""
    ranks: set[int] = field(init=False)

    def __post_init__(self) -> None:
        self.ranks = {choice[0].rank for choice in self.choices if choice[0].rank is not None}

    def absorb(self, other: "Job") -> None:
        self.roots += other.roots
        self.choices += other.choices
        self.ranks |= other.ranks


def plan_jobs(roots: Sequence[Path], outcome: Outcome) -> list[Job]:
    parts = []
    seen: set[Path] = set()
    for root, found in zip(roots, _find(roots, outcome), strict=True):
        fresh = [candidate for candidate in found if candidate.capture not in seen]
        outcome.passed_over[SAME_RECORDING] += [candidate.path for candidate in found if candidate.capture in seen]
        seen.update(candidate.capture for candidate in found)
        if fresh:
            parts.append(Job([root], _each_rank_once(one_series(fresh, root, outcome))))
    jobs = _join(parts)
    _name(jobs)
    return jobs


def _find(roots: Sequence[Path], outcome: Outcome) -> list[list[Candidate]]:
    """Each root's candidates. Files that are named side by side are judged together, as their folder's would be."""
    found = [discover(root, outcome) for root in roots]
    neighbours: dict[int | Path, list[Candidate]] = defaultdict(list)
    for index, candidates in enumerate(found):
        for candidate in candidates:
            neighbours[absolute(candidate.path).parent if candidate.named else index].append(candidate)
    kept = {id(candidate) for each in neighbours.values() for candidate in select(each, outcome)}
    return [[candidate for candidate in candidates if id(candidate) in kept] for candidates in found]


def job_name(roots: Sequence[Path]) -> str:
    """The name that these paths have as one job."""
    job = Job(list(roots), [])
    _name([job])
    return job.name


def _each_rank_once(found: list[Candidate]) -> list[Choice]:
    """Take each rank's first recording. Where some rank lacks the earlier ones, take those nearest to its first."""
    by_rank: dict[int | str | Path, Choice] = defaultdict(list)
    for candidate in sorted(found, key=_order):
        if candidate.format is None:
            by_rank[candidate.capture].append(candidate)
        else:
            by_rank[process_of(candidate) if candidate.rank is None else candidate.rank].append(candidate)
    traces = [choice for choice in by_rank.values() if choice[0].format]
    if traces:
        scarcest = min([choice for choice in traces if choice[0].rank is not None] or traces, key=_recordings)
        for choice in traces:
            if _recordings(choice) > _recordings(scarcest):
                choice.sort(key=lambda candidate: _distance(candidate, scarcest[0]))
    return sorted(by_rank.values(), key=lambda choice: (choice[0].rank is None, choice[0].rank))


def _recordings(choice: Choice) -> int:
    return len({candidate.capture for candidate in choice})


def _order(candidate: Candidate) -> tuple[object, ...]:
    """Recordings by time and then by name, with numbers as numbers; a recording's exports by how much they hold."""
    name = plain_name(candidate.path)
    return (
        timestamp_of(candidate),
        re.sub(r"\d+", lambda number: number[0].zfill(20), str(candidate.capture)),
        FORMATS.index(candidate.format) if candidate.format else 0,
        name != "trace_view.json",
        not re.fullmatch(r"msprof[_\d]*\.json", name),
        candidate.path,
    )


def _distance(candidate: Candidate, anchor: Candidate) -> tuple[int, int, int]:
    """How unlikely it is that two ranks' recordings were made together."""
    shared = len(Path(os.path.commonpath([candidate.capture.parent, anchor.capture.parent])).parts)
    ours, theirs = (re.findall(r"\d+|\D+", each.capture.name) for each in (candidate, anchor))
    unlike = sum(word != other for word, other in zip(ours, theirs, strict=False))
    return -shared, abs(timestamp_of(candidate) - timestamp_of(anchor)), unlike


def _join(parts: list[Job]) -> list[Job]:
    """All PATHs are one job, unless they repeat a rank. Then only single ranks that lie side by side are joined."""
    repeated = sum(len(part.ranks) for part in parts) > len({rank for part in parts for rank in part.ranks})
    jobs: list[Job] = []
    joinable: dict[Path | None, list[Job]] = defaultdict(list)
    for part in parts:
        if repeated and len(part.choices) > 1:
            jobs.append(part)
            continue
        neighbours = joinable[_home(part) if repeated else None]
        if job := next((job for job in neighbours if not job.ranks & part.ranks), None):
            job.absorb(part)
        else:
            neighbours.append(part)
            jobs.append(part)
    return jobs


def _home(part: Job) -> Path:
    """The folder in which a single rank's PATH has its fellows."""
    return min(absolute(part.roots[0]), part.choices[0][0].capture, key=lambda path: len(path.parts)).parent


def _name(jobs: list[Job]) -> None:
    """Name each job after its path, with as many of the folders above it as tell it from the others."""
    paths = [Path(os.path.commonpath([absolute(root) for root in job.roots])) for job in jobs]
    shared = Counter(paths)
    paths = [path if shared[path] == 1 else absolute(job.roots[0]) for job, path in zip(jobs, paths, strict=True)]
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        names = [_without_extensions("/".join(path.parts[1:][-depth:])) for path in paths]
        counts = Counter(names)
        for job, name in zip(jobs, names, strict=True):
            if not job.name and counts[name] == 1:
                job.name = name
    for number, job in enumerate(jobs, 1):
        job.name = job.name or f"job-{number}"


def _without_extensions(name: str) -> str:
    return shown(re.sub(r"(?<=[^/])((\.pt)?(\.trace)?\.jsonl?)?(\.gz)?$", "", name, flags=re.IGNORECASE))
