"""Finds the files that a PATH stands for, and learns what it can of each without parsing it."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from launchtree.importers._files import opened, plain_name, read_head, shown, unreadable
from launchtree.importers._formats import CANN_FOLDER, CHROME_TRACE, FORMATS, Format, shows_work
from launchtree.importers._jsonl import holds_frames
from launchtree.importers._trace import ForeignFileError, InputError
from launchtree.importers.ascend.database._export import MAGIC
from launchtree.importers.ascend.raw._folder import PART, holds_records, rank_in_group, read_process
from launchtree.importers.flight._document import is_dump, is_named_as_dump
from launchtree.importers.kineto._kernels import known_kernel

NOT_TRACES = "not a trace"
UNREADABLE = "unreadable"

_TRACE_NAME = re.compile(r"(trace_view|msprof[_\d]*(slice[_\d]*)?|.*[._]trace|rank[-_]?\d+)\.json")
_DATABASE_NAME = re.compile(r"(msprof|ascend_pytorch_profiler)[_\d]*\.db")
_MSPROF_EXPORT = re.compile(r"msprof_\d{13,}\.db")
_MSPROF_FOLDER = re.compile(r"PROF_\d+_")
_RANK_ID = re.compile(rb'"rank_id"\s*:\s*"?(\d{1,7})\b')
_PROFILER_INFO = re.compile(r"profiler_info_(\d{1,7})\.json")
_KERNEL = re.compile(rb'"cat"\s*:\s*"[Kk]ernel"[^{}]{0,256}?"name"\s*:\s*"([^"]{1,1024})')
_ASCEND_COLLECTIVE = re.compile(rb'"name"\s*:\s*"hcom_')
_RANK_NAMES = [re.compile(rf"(?<![a-z]){word}[-_ .=]?(\d{{1,7}})(?!\d)", re.IGNORECASE) for word in ("rank", "worker")]


class _CutDatabaseError(InputError):
    """Only its name is left to say that it is an export."""


@dataclass
class Candidate:
    """A file, or a folder of raw records, that looks like input. `format` is None for readable frames."""

    path: Path
    format: Format | None
    named: bool
    """Whether the user named this very file."""
    capture: Path
    """The same for all the files that hold one recording of one rank."""
    rank: int | None = None
    stated: bool = False
    """Whether the profiler recorded that rank. Otherwise a name suggests it."""
    parts: list[Path] = field(default_factory=list)
    """The further files of an export that is in several."""

    @cached_property
    def works(self) -> bool | None:
        """Whether it has kernels or collectives; None if it is too broken to tell. This may read all of it."""
        return shows_work(self.path) if self.format is CHROME_TRACE and not self.parts else True

    @property
    def communicates(self) -> bool:
        """Whether a collective ran on its device. This may read all of it; only Chrome traces are looked into."""
        return self.format is not CHROME_TRACE or any(map(_shows_device_collective, (self.path, *self.parts)))


@dataclass
class Outcome:
    """What became of the files, to be told once all have been read."""

    used: list[Path] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    passed_over: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    dumps: list[Path] = field(default_factory=list)
    """The Flight Recorder's. They are no candidates, since a job's dumps are read together."""


def discover(root: Path, outcome: Outcome) -> list[Candidate]:
    try:
        mode = root.stat().st_mode
    except OSError as error:
        outcome.errors.append(unreadable(root, error))
        return []
    if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
        outcome.errors.append(InputError(f"{shown(root)}: cannot be read: it is neither a plain file nor a folder"))
        return []
    named = stat.S_ISREG(mode)
    found = []
    for path in [root] if named else _walk(root, outcome):
        try:
            if path.is_dir():
                found.append(_examine_raw(path))
            elif is_named_as_dump(path) or is_dump(head := read_head(path)):
                outcome.dumps.append(path)
            else:
                found.append(_examine(path, head, named))
        except InputError as error:
            if named or _TRACE_NAME.fullmatch(plain_name(path)) or isinstance(error, _CutDatabaseError):
                outcome.errors.append(error)
            else:
                outcome.passed_over[NOT_TRACES if isinstance(error, ForeignFileError) else UNREADABLE].append(path)
    traces = [candidate for candidate in found if candidate.format]
    _rank_by_folder(traces, absolute(root))
    if len(traces) > 1 and any(trace.rank is None for trace in traces):
        _rank_by_folder([trace for trace in traces if trace.stated or trace.works is not False], absolute(root))
    _rank_by_records(found)
    return found


def raw_folders(root: Path) -> list[Path]:
    """The folders that a profiler has begun to write raw records to, or has made for them; the oldest first."""
    found, seen = [], set()
    for folder, folders, _ in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
        elif _MSPROF_FOLDER.match(absolute(Path(folder)).name) or ("host" in folders and holds_records(Path(folder))):
            found.append(Path(folder))
            folders.clear()
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
    return sorted(found, key=lambda folder: re.findall(r"\d{13,}", folder.name))


def stated_raw_rank(folder: Path, root: Path) -> int | None:
    """While a job's folders are still appearing, only the names below the root are known to be one rank's."""
    rank = _examine_raw(folder).rank
    named = (rank_in(name) for name in reversed(folder.relative_to(root).parts))
    return next((each for each in (rank, *named) if each is not None), None)


def absolute(path: Path) -> Path:
    """Without `..`, but with links kept: their names are the user's names for things."""
    return Path(os.path.abspath(path))


def _walk(root: Path, outcome: Outcome) -> Iterator[Path]:
    def refused(error: OSError) -> None:
        outcome.errors.append(unreadable(Path(error.filename), error))

    seen = set()
    for folder, folders, names in os.walk(root, onerror=refused, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if _is_in_raw_folder(Path(folder)):
            continue
        if any(map(PART.fullmatch, folders)) and holds_records(Path(folder)):
            yield Path(folder)
        for name in sorted(names):
            path = Path(folder, name)
            if name.startswith(".") or (os.path.exists(path) and not path.is_file()):
                outcome.passed_over[NOT_TRACES].append(path)
            else:
                yield path


def _is_in_raw_folder(folder: Path) -> bool:
    """Whether this folder's files are raw records or their descriptions, which are read together."""
    part = folder.parent if folder.name == "data" else folder
    return bool(PART.fullmatch(part.name)) and holds_records(part.parent)


def _shows_device_collective(path: Path) -> bool:
    text = b""
    with suppress(InputError), opened(path) as file:
        while chunk := file.read(2**18):
            text = text[-2048:] + chunk
            names = (name.decode(errors="replace") for name in set(_KERNEL.findall(text)))
            if any(map(known_kernel, names)) or _ASCEND_COLLECTIVE.search(text):
                return True
    return False


def _examine_raw(folder: Path) -> Candidate:
    own = absolute(folder)
    capture = _ascend_folder(own / "host") or own
    rank = _recorded_rank(capture)
    return Candidate(folder, CANN_FOLDER, False, capture, _recorded_rank(own) if rank is None else rank)


def _examine(path: Path, head: bytes, named: bool) -> Candidate:
    name = plain_name(path)
    if _DATABASE_NAME.fullmatch(name) and len(head) < len(MAGIC):
        raise _CutDatabaseError(f"{shown(path)}: cut short: the database ends early")
    if not head:
        raise ForeignFileError(f"{shown(path)}: the file is empty")
    unzipped = absolute(path).with_name(name)
    format = next((format for format in FORMATS if format.recognises(head)), None)
    if format is None:
        if holds_frames(head) or (name.endswith(".jsonl") and (named or holds_frames(head.partition(b"\n")[2]))):
            return Candidate(path, None, named, unzipped)
        if not head.startswith((b"[", b"{")) or not (named or _TRACE_NAME.fullmatch(name)):
            raise ForeignFileError(f"{shown(path)}: not a trace: it is neither a profiler's JSON nor frames in UTF-8")
        format = CHROME_TRACE  # Its reader can tell what is wrong with this JSON.
    folder = _ascend_folder(unzipped)
    rank = format.stated_rank(path, head)
    if rank is None:
        rank = _recorded_rank(folder or unzipped.parent)
    stated = rank is not None
    recording = unzipped.with_suffix(".json") if _MSPROF_EXPORT.fullmatch(name) else unzipped
    return Candidate(path, format, named, folder or recording, rank if stated else rank_in(name), stated)


def _ascend_folder(path: Path) -> Path | None:
    """The folder that torch_npu, or else msprof, made for the recording that this file is an export of."""
    if path.parent.name == "ASCEND_PROFILER_OUTPUT":
        return path.parent.parent
    for folder in path.parents[:3]:
        if _MSPROF_FOLDER.match(folder.name) or folder.name == "mindstudio_profiler_output":
            own = folder if _MSPROF_FOLDER.match(folder.name) else folder.parent
            return own.parent if os.path.isdir(own.parent / "ASCEND_PROFILER_OUTPUT") else own
    return None


def _recorded_rank(folder: Path) -> int | None:
    """From the files that Ascend's profilers keep beside their exports."""
    for place in (folder, folder.parent) if _MSPROF_FOLDER.match(folder.name) else (folder,):
        if (rank := _profiler_info_rank(place)) is not None:
            return rank
    with suppress(OSError):
        return next((rank for rank in map(device_rank, sorted(folder.glob("device_*"))) if rank is not None), None)
    return None


def device_rank(folder: Path) -> int | None:
    with suppress(InputError, OSError):
        for info in sorted(folder.glob("info.json*")):
            if info.is_file() and (found := _RANK_ID.search(read_head(info))):
                return int(found[1])
    return None


def _profiler_info_rank(folder: Path) -> int | None:
    try:
        matches = [_PROFILER_INFO.fullmatch(name.lower().removesuffix(".gz")) for name in os.listdir(folder)]
    except OSError:
        return None
    ranks = {int(match[1]) for match in matches if match}
    return ranks.pop() if len(ranks) == 1 else None


def rank_in(name: str) -> int | None:
    return next((int(found[1]) for pattern in _RANK_NAMES if (found := pattern.search(name))), None)


def process_of(candidate: Candidate) -> str:
    """The same for a process's successive recordings, whose names differ only in a timestamp."""
    return re.sub(r"\d{13,}", "", str(candidate.capture))


def timestamp_of(candidate: Candidate) -> int:
    stamp = re.search(r"\d{13,}", candidate.capture.name)
    return int(stamp[0]) if stamp else 0


def _rank_by_folder(traces: list[Candidate], root: Path) -> None:
    """A folder's name gives a rank only if one process wrote all that is in it: `slow-rank2/` may hold a whole job."""
    inside: dict[Path, list[Candidate]] = defaultdict(list)
    for trace in traces:
        for folder in absolute(trace.path).parents:
            inside[folder].append(trace)
            if not folder.is_relative_to(root) and not folder.is_relative_to(trace.capture):
                break
    for folder in sorted(inside, key=lambda folder: -len(folder.parts)):
        rank = rank_in(folder.name)
        if rank is not None and len({process_of(trace) for trace in inside[folder]}) == 1:
            for trace in inside[folder]:
                if trace.rank is None:
                    trace.rank = rank


def _rank_by_records(found: list[Candidate]) -> None:
    """Raw records hold ranks within groups. Those are the job's ranks, unless two processes have the same."""
    raw = [candidate for candidate in found if candidate.format is CANN_FOLDER]
    ranks = {candidate.capture: candidate.rank for candidate in raw if candidate.rank is not None}
    guesses, processes = {}, defaultdict(set)
    for candidate in raw:
        if candidate.rank is None and (rank := rank_in_group(candidate.path)) is not None:
            with suppress(InputError):
                processes[rank].add(read_process(candidate.path))
                guesses[candidate.capture] = rank
    if all(len(same) == 1 for same in processes.values()):
        ranks = guesses | ranks
    for candidate in found:
        if candidate.format is not CANN_FOLDER and candidate.rank is not None:
            ranks[candidate.capture] = candidate.rank
    for candidate in found:
        if candidate.format and (candidate.rank is None or candidate.format is CANN_FOLDER):
            candidate.rank = ranks.get(candidate.capture)
