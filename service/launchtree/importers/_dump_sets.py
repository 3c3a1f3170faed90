"""Decides which Flight Recorder dumps were taken of one job at one time, and reads each such set."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from launchtree.importers._discovery import NOT_TRACES, UNREADABLE, Outcome, absolute
from launchtree.importers._files import plain_name, read_head, shown
from launchtree.importers._jobs import SAME_RECORDING, job_name
from launchtree.importers._trace import InputError
from launchtree.importers.flight._dump import Dump
from launchtree.importers.flight._groups import stated_world_size
from launchtree.importers.flight._names import rank_numbers, shape_of, stem_of
from launchtree.importers.flight._reader import frames_of, lists_world, rank_limit, read_dump, true_ranks
from launchtree.wire._frames import Frame

_NO_RANK = "its name does not end in its rank, which a dump does not state; rename it as in rank_3"


@dataclass
class DumpSet:
    files: dict[int, Path]
    """By the number in the name."""
    spares: dict[int, Path] = field(default_factory=dict)
    """The JSON form of those that are pickles."""
    name: str = ""


def plan_dumps(outcome: Outcome, taken_names: set[str]) -> list[DumpSet]:
    """Files in one folder with one prefix belong together, and so do such series that have no rank in common."""
    sets: list[DumpSet] = []
    for series in _merge_forms(_find_series(outcome)):
        if joined := next((each for each in sets if each.files.keys().isdisjoint(series.files)), None):
            joined.files |= series.files
            joined.spares |= series.spares
        else:
            sets.append(series)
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
    read: dict[int, Dump] = {}
    paths = dict(dumps.files)
    for number, path in sorted(dumps.files.items()):
        begin(path)
        for form in filter(None, (path, dumps.spares.get(number))):
            if number in read:
                outcome.passed_over[SAME_RECORDING].append(form)
                continue
            outcome.used.append(form)
            try:
                read[number], paths[number] = read_dump(form), form
            except InputError as error:
                outcome.errors.append(error)
    ranks = _ranks_in_world(paths, read, outcome)
    read = {number: dump for number, dump in read.items() if number in ranks}
    if not read:
        return
    for number, dump in read.items():
        calls = f"{len(dump.calls):,} call{'s' * (len(dump.calls) != 1)}"
        note(f"read {shown(paths[number])}: Flight Recorder dump, rank {ranks[number]}, {calls}")
    if not any(dump.calls for dump in read.values()):
        note(f"the dumps of {job} hold no calls; set TORCH_FR_BUFFER_SIZE, or TORCH_NCCL_TRACE_BUFFER_SIZE, to 2000")
    unread = {ranks[number] for number in ranks.keys() - read.keys()}
    yield from frames_of({ranks[number]: dump for number, dump in read.items()}, unread, job, attempt)


def _ranks_in_world(paths: dict[int, Path], read: dict[int, Dump], outcome: Outcome) -> dict[int, int]:
    """By the number in the name. A dump whose number can be no rank is refused."""
    world_size, whole = stated_world_size(read), any(map(lists_world, read.values()))
    ranks = {}
    for number, rank in true_ranks(sorted(paths), world_size).items():
        if rank < (limit := rank_limit(read.get(number), world_size, whole=whole)):
            ranks[number] = rank
        elif number in read:
            world = f"the dumps list ranks 0-{limit - 1}" if limit == world_size else "no job is that large"
            cause = f"its name gives rank {rank}, but {world}; rename it as in rank_3"
            outcome.errors.append(InputError(f"{shown(paths[number])}: {cause}"))
    return ranks


def _find_series(outcome: Outcome) -> list[dict[int, Path]]:
    remains = _remains(outcome)
    numbers = rank_numbers([absolute(path) for path in (*outcome.dumps, *remains)])
    series: dict[tuple[Path, str, int], dict[int, Path]] = defaultdict(dict)
    for path in outcome.dumps:
        if (number := numbers.get(absolute(path))) is None:
            outcome.errors.append(InputError(f"{shown(path)}: {_NO_RANK}"))
            continue
        copy = 0
        while absolute(series[_series_of(path, copy)].setdefault(number, path)) != absolute(path):
            copy += 1
    taken = set()
    for path in remains:
        number = numbers.get(absolute(path))
        if number is not None and series[_series_of(path)].setdefault(number, path) is path:
            taken.add(path)
    for reason in (NOT_TRACES, UNREADABLE) if taken else ():
        outcome.passed_over[reason] = [path for path in outcome.passed_over[reason] if path not in taken]
    return list(series.values())


def _series_of(path: Path, copy: int = 0) -> tuple[Path, str, int]:
    return absolute(path).parent, shape_of(plain_name(path)), copy


def _remains(outcome: Outcome) -> list[Path]:
    """A rank that is killed while it writes leaves too little to tell a dump by, except its name."""

    def pattern(path: Path) -> str:
        return shape_of(str(absolute(path).parent / plain_name(path)))

    patterns = set(map(pattern, outcome.dumps))
    others = [path for reason in (NOT_TRACES, UNREADABLE) for path in outcome.passed_over.get(reason, ())]
    return [path for path in others if pattern(path) in patterns and path.is_file()]


def _merge_forms(series: list[dict[int, Path]]) -> list[DumpSet]:
    """Within a folder, a rank's JSON is the spare of its pickle, and stands in where there is no pickle."""
    pickles: dict[Path, list[DumpSet]] = defaultdict(list)
    alone = []
    for is_json, files in sorted(((_is_json(files), files) for files in series), key=lambda pair: pair[0]):
        beside = pickles[absolute(next(iter(files.values()))).parent]
        if not is_json:
            beside.append(DumpSet(files))
            continue
        partner, rest = None, {}
        for number, path in files.items():
            twins = [each for each in beside if number in each.files and number not in each.spares]
            if twins:
                partner = max(twins, key=lambda each: stem_of(each.files[number]) == stem_of(path))
                partner.spares[number] = path
            else:
                rest[number] = path
        if partner and partner.files.keys().isdisjoint(rest):
            partner.files |= rest
        elif rest:
            alone.append(DumpSet(rest))
    return [each for beside in pickles.values() for each in beside] + alone


def _is_json(files: dict[int, Path]) -> bool:
    with suppress(InputError):
        return read_head(next(iter(files.values()))).startswith(b"{")
    return False
