"""Decides which Flight Recorder dumps were taken of one job at one time, and reads each such set."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from launchtree.importers._discovery import NOT_TRACES, UNREADABLE, Outcome, absolute, rank_in
from launchtree.importers._files import plain_name, read_head, shown
from launchtree.importers._jobs import SAME_RECORDING, job_name
from launchtree.importers._trace import InputError
from launchtree.importers.flight._document import rank_in_name
from launchtree.importers.flight._reader import frames_of, read_dump, true_ranks
from launchtree.wire._frames import Frame

_NO_RANK = "its name does not end in its rank, which a dump does not state; rename it as in rank_3"


@dataclass
class DumpSet:
    files: dict[int, Path]
    """By the number in the name."""
    name: str = ""


def plan_dumps(outcome: Outcome, taken_names: set[str]) -> list[DumpSet]:
    """Files in one folder with one prefix belong together, and so do such series that have no rank in common."""
    series: dict[tuple[Path, str], dict[int, Path]] = defaultdict(dict)
    for path in outcome.dumps:
        rank = rank_in_name(path)
        if rank is None and (rank := rank_in(absolute(path).parent.name)) is None:
            outcome.errors.append(InputError(f"{shown(path)}: {_NO_RANK}"))
            continue
        copy = 0
        while absolute(series[_series_of(path, copy)].setdefault(rank, path)) != absolute(path):
            copy += 1
    _add_remains(series, outcome)
    sets: list[DumpSet] = []
    for files in sorted(series.values(), key=_is_json):
        if _is_json(files) and any(_is_other_form(files, each.files) for each in sets):
            outcome.passed_over[SAME_RECORDING] += files.values()
        elif joined := next((each for each in sets if each.files.keys().isdisjoint(files)), None):
            joined.files |= files
        else:
            sets.append(DumpSet(files))
    for each in sets:
        folder = Path(os.path.commonpath([absolute(path).parent for path in each.files.values()]))
        name = each.name = job_name([folder])
        for number in range(1, len(taken_names) + 2):
            if each.name not in taken_names:
                break
            each.name = f"{name}/dumps" + f"-{number}" * (number > 1)
        taken_names = taken_names | {each.name}
    return sets


def read_set(
    dumps: DumpSet, job: str, attempt: str, outcome: Outcome, note: Callable[[str], None], begin: Callable[[Path], None]
) -> Iterator[Frame]:
    read = {}
    for number, path in sorted(dumps.files.items()):
        begin(path)
        outcome.used.append(path)
        try:
            read[number] = read_dump(path)
        except InputError as error:
            outcome.errors.append(error)
    if not read:
        return
    ranks = true_ranks(list(dumps.files), read)
    for number, dump in read.items():
        calls = f"{len(dump.calls):,} call{'s' * (len(dump.calls) != 1)}"
        note(f"read {shown(dumps.files[number])}: Flight Recorder dump, rank {ranks[number]}, {calls}")
    if not any(dump.calls for dump in read.values()):
        note(f"the dumps of {job} hold no calls; set TORCH_FR_BUFFER_SIZE, or TORCH_NCCL_TRACE_BUFFER_SIZE, to 2000")
    unread = {ranks[number] for number in dumps.files.keys() - read.keys()}
    yield from frames_of({ranks[number]: dump for number, dump in read.items()}, unread, job, attempt)


def _series_of(path: Path, copy: int = 0) -> tuple[Path, str]:
    return absolute(path).parent, re.sub(r"\d+", "0", plain_name(path)) + "/" * copy


def _add_remains(series: dict[tuple[Path, str], dict[int, Path]], outcome: Outcome) -> None:
    """A rank that is killed while it writes leaves too little to tell a dump by, except its name."""
    for reason in (NOT_TRACES, UNREADABLE) if series else ():
        others = []
        for path in outcome.passed_over[reason]:
            files, rank = series.get(_series_of(path)), rank_in_name(path)
            if files is None or rank is None or not path.is_file() or files.setdefault(rank, path) is not path:
                others.append(path)
        outcome.passed_over[reason] = others


def _is_json(files: dict[int, Path]) -> bool:
    with suppress(InputError):
        return read_head(next(iter(files.values()))).startswith(b"{")
    return False


def _is_other_form(as_json: dict[int, Path], other: dict[int, Path]) -> bool:
    ours, theirs = (absolute(next(iter(files.values()))).parent for files in (as_json, other))
    return ours == theirs and as_json.keys() <= other.keys() and not _is_json(other)
