"""PATHs in, frames out: the one way in for every command that reads files.

The files are first found and sorted into jobs from their names and first bytes, and then read one at a time. A bad
file costs nothing but itself: its error is raised after the last good frame.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from launchtree.importers._discovery import NOT_TRACES, Candidate, Outcome, absolute
from launchtree.importers._dump_sets import plan_dumps, read_set
from launchtree.importers._files import shown
from launchtree.importers._formats import read_parts
from launchtree.importers._jobs import SAME_RANK, SAME_RECORDING, Choice, plan_jobs
from launchtree.importers._jsonl import read_frames
from launchtree.importers._trace import ForeignFileError, InputError, Trace
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_TEXT, VERSION

FRAME_EVENTS = 1000
_NO_ROOM = "of no rank, in a job that has all its ranks"


def read_paths(
    paths: Sequence[Path],
    *,
    job: str | None = None,
    attempt: str = "",
    note: Callable[[str], None] = lambda line: None,
    progress: Callable[[int, int, Path], None] = lambda done, total, path: None,
) -> Iterator[Frame]:
    """Yield the frames of all that can be read, then raise `InputError` if anything could not.

    `job` replaces every job's name. A non-empty `attempt` makes attempts and sources differ from any other reading's.
    `note` is given lines for the user, and `progress` is called before each file.
    """
    outcome = Outcome()
    plans = plan_jobs(paths, outcome)
    sets = plan_dumps(outcome, {plan.name for plan in plans})
    total, done = sum(len(plan.choices) for plan in plans) + sum(len(each.files) for each in sets), itertools.count()
    if len(plans) > 1:
        names = ", ".join(plan.name for plan in plans)
        note(f"the paths repeat ranks, so they are {len(plans)} {'attempts' if job else 'jobs'}: {names}")
    for plan in plans:
        reader = _JobReader(job or plan.name, plan.name if job and len(plans) > 1 else "", plan.ranks, note, outcome)
        for choice in plan.choices:
            progress(next(done), total, choice[0].path)
            yield from _renamed(reader.read(choice), job, attempt)
    for each in sets:
        own = _fitted(each.name) if job and len(plans) + len(sets) > 1 else ""
        frames = read_set(each, job or each.name, own, outcome, note, lambda path: progress(next(done), total, path))
        yield from _renamed(frames, job, attempt)
    _conclude(paths, outcome, note)


def _renamed(frames: Iterator[Frame], job: str | None, attempt: str) -> Iterator[Frame]:
    for frame in frames:
        frame.job = _fitted(job or frame.job)
        if attempt:
            frame.attempt = _fitted(f"{frame.attempt}@{attempt}" if frame.attempt else attempt)
            frame.source = _fitted(f"{frame.source}@{attempt}")
        yield frame


class _JobReader:
    """Reads the files of one job, and sees that each gets a rank of its own."""

    def __init__(self, job: str, attempt: str, ranks: set[int], note: Callable[[str], None], outcome: Outcome) -> None:
        self._job, self._attempt, self._note, self._outcome = job, _fitted(attempt), note, outcome
        self._taken = set(ranks)
        self._world_size = 0

    def read(self, choice: Choice) -> Iterator[Frame]:
        """Read the best file. Another export can stand in for a broken one; another window would not fit the job."""
        capture, done = None, False
        for candidate in choice:
            if done or capture not in (None, candidate.capture):
                reason = SAME_RECORDING if candidate.capture == capture else SAME_RANK
                self._outcome.passed_over[reason] += [candidate.path, *candidate.parts]
                continue
            try:
                if candidate.format:
                    if candidate.parts:
                        trace = read_parts([candidate.path, *candidate.parts], self._outcome.errors.append)
                    else:
                        trace = candidate.format.read(candidate.path)
                    if not (trace.events or trace.dropped or candidate.named) and candidate.rank is None:
                        raise ForeignFileError("it holds nothing of ours, and is of no rank")
                    if candidate.rank is None and trace.rank is None and self._is_full():
                        self._outcome.passed_over[_NO_ROOM].append(candidate.path)
                        continue
                    yield from self._cut(trace, candidate)
                else:
                    done = True
                    yield from self._pass_on(candidate.path)
                done = True
            except InputError as error:
                if isinstance(error, ForeignFileError) and not candidate.named:
                    self._outcome.passed_over[NOT_TRACES].append(candidate.path)
                    continue
                self._outcome.errors.append(error)
            capture = candidate.capture
            self._outcome.used.append(candidate.path)

    def _is_full(self) -> bool:
        return self._world_size > 1 and all(rank in self._taken for rank in range(self._world_size))

    def _pass_on(self, path: Path) -> Iterator[Frame]:
        frames = events = 0
        for frame in read_frames(path):
            frames += 1
            events += len(frame.events)
            yield frame
        self._note(f"read {shown(path)}: readable frames, {_count(frames, 'frame')}, {_count(events, 'event')}")

    def _cut(self, trace: Trace, candidate: Candidate) -> Iterator[Frame]:
        rank, events = self._rank(trace, candidate), trace.events
        self._world_size = max(self._world_size, trace.world_size or 0)
        name = shown(candidate.path)
        more = f" and {_count(len(candidate.parts), 'more file')}" if candidate.parts else ""
        self._note(f"read {name}{more}: {trace.format}, rank {rank}, {_count(len(events), 'event')}")
        for warning in trace.warnings:
            self._note(f"{name}: {warning}")
        source = f"rank{rank}-{_digest(repr((self._job, self._attempt, len(events), events[:1], events[-1:])))}"
        for seq, start in enumerate(range(0, max(len(events), 1), FRAME_EVENTS)):
            yield Frame(
                VERSION,
                self._job,
                rank,
                source,
                seq,
                events[start : start + FRAME_EVENTS],
                attempt=self._attempt,
                world_size=trace.world_size,
                node=trace.node and trace.node[:MAX_TEXT],
                pid=trace.pid,
                device=trace.device and trace.device[:MAX_TEXT],
                capabilities=trace.capabilities,
                dropped=dict(+trace.dropped),
                ended="end_of_file" if start + FRAME_EVENTS >= len(events) else None,
            )

    def _rank(self, trace: Trace, candidate: Candidate) -> int:
        if trace.rank is not None and trace.rank not in self._taken and not candidate.stated:
            rank = trace.rank
        elif candidate.rank is not None:
            rank = candidate.rank
        else:
            likely = [] if trace.likely_rank is None else [trace.likely_rank]
            rank = next(rank for rank in itertools.chain(likely, itertools.count()) if rank not in self._taken)
            self._note(f"{shown(candidate.path)}: neither it nor its path states a rank, so it is taken as rank {rank}")
        self._taken.add(rank)
        return rank


def _conclude(roots: Sequence[Path], outcome: Outcome, note: Callable[[str], None]) -> None:
    summary = [
        f"{_count(len(paths), 'file')} ({reason}: {_some_names(paths)})"
        for reason, paths in outcome.passed_over.items()
        if paths
    ]
    if summary and outcome.used:
        note(f"passed over {'; '.join(summary)}")
    accounted = [*outcome.used, *outcome.passed_over[SAME_RECORDING], *outcome.passed_over[_NO_ROOM]]
    fruitful = {folder for path in map(absolute, accounted) for folder in (path, *path.parents)}
    errors = [str(error) for error in outcome.errors]
    errors += [
        f"{shown(root)}: the folder holds no traces"
        for root in roots
        if absolute(root) not in fruitful and root.is_dir() and not any(e.startswith(shown(root)) for e in errors)
    ]
    for error in errors[1:]:
        note(error)
    if errors:
        raise InputError(errors[0] + (f" (and {_count(len(errors) - 1, 'more error')})" if errors[1:] else ""))


def _some_names(paths: list[Path]) -> str:
    names = list(dict.fromkeys(shown(path.name) for path in paths))
    return ", ".join(names[:3] + ["..."] * (len(names) > 3))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _fitted(text: str) -> str:
    """Within a frame's limit, and as distinct as it was."""
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 12] + _digest(text)
