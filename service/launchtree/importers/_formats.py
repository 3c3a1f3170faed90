"""The vendor formats: how each is told from a file's first bytes, and how it is read.

A new format is a module that turns a file into a `Trace`, and a row in `FORMATS`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from launchtree.importers._files import opened, read_bytes, shown
from launchtree.importers._trace import ForeignFileError, InputError, Trace
from launchtree.importers.ascend.database._reader import database_rank, is_database, rank_beside, read_database
from launchtree.importers.ascend.raw._reader import read_cann
from launchtree.importers.ascend.timeline._reader import Export, is_ascend, read_ascend
from launchtree.importers.kineto._rank import rank_in_collectives
from launchtree.importers.kineto._reader import read_kineto


@dataclass(frozen=True)
class Format:
    recognises: Callable[[bytes], bool]
    """Given the first 64 KiB or more, unzipped."""
    read: Callable[[Path], Trace]
    stated_rank: Callable[[Path, bytes], int | None]
    """The rank that a file with this beginning states, found without parsing it. It may raise as `read` does."""


_KINETO_HEADER = re.compile(rb'"(deviceProperties|distributedInfo)"\s*:')
_EVENTS = re.compile(rb'"traceEvents"\s*:|"ph"\s*:\s*"\w"')
_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*?"rank"\s*:\s*(\d{1,7})\b')
_WORK = re.compile(rb'"(?:cat"\s*:\s*"[Kk]ernel"|c10d::|[nr]ccl:|gloo:|record_param_comms"|Ascend Hardware"|HCCL")')


def _is_chrome_trace(head: bytes) -> bool:
    return head.startswith((b"[", b"{")) and bool(_EVENTS.search(head) or _KINETO_HEADER.search(head))


def _chrome_trace_rank(path: Path, head: bytes) -> int | None:
    if found := _RANK.search(head):
        return int(found[1])
    if head.startswith(b"[") and is_ascend(head):
        return rank_beside(path)
    data = read_bytes(path)
    # Kineto's own `distributedInfo`, after the events, copies some collective's `Rank`, which may be a root or a peer.
    if (rank := rank_in_collectives(data)) is not None:
        return rank
    found = _RANK.search(data)
    return int(found[1]) if found else rank_beside(path)


def shows_work(path: Path) -> bool | None:
    """Whether a Chrome trace has a kernel or a collective. None if it has none, but may have lost them."""
    tail = b""
    try:
        with opened(path) as file:
            while chunk := file.read(2**18):
                if _WORK.search(tail := tail[-256:] + chunk):
                    return True
    except InputError:
        return None
    return False if tail.rstrip().endswith((b"}", b"]")) else None


def _read_chrome_trace(path: Path) -> Trace:
    data = read_bytes(path)
    with _blaming(path):
        if not _EVENTS.search(data):
            msgspec.json.decode(data, type=msgspec.Raw)
            raise ValueError("it is JSON, but holds no trace events")
        return read_ascend(data) if is_ascend(data) else read_kineto(data)


def read_parts(paths: Sequence[Path], failed: Callable[[InputError], None]) -> Trace:
    """The timelines of one msprof export, as one trace. A broken one costs only itself."""
    export, errors = Export(), []
    for path in paths:
        try:
            data = read_bytes(path)
            with _blaming(path):
                export.add(data)
        except InputError as error:
            errors.append(error)
    for fault in errors[: len(paths) - 1]:
        failed(fault)
    if len(errors) == len(paths):
        raise errors[-1]
    return export.trace()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise InputError(f"{shown(path)}: not a valid trace: {shown(str(error))}") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{shown(path)}: {json_fault(str(error))}") from None
    except RecursionError:
        raise InputError(f"{shown(path)}: invalid JSON: it is nested too deeply") from None
    except ValueError as error:
        cause = shown(str(error)).removeprefix("not a PyTorch trace: ")
        raise ForeignFileError(f"{shown(path)}: not a trace: {cause}") from None


def json_fault(message: str) -> str:
    """msgspec's complaint about JSON syntax, in a user's terms. Other complaints stay as they are."""
    if "was truncated" in message:
        return "cut short: the JSON ends early"
    if message.endswith("invalid character (byte 0)"):
        return "invalid JSON: it does not begin as JSON in UTF-8 does"
    return shown(message.replace("JSON is malformed", "invalid JSON"))


CHROME_TRACE = Format(_is_chrome_trace, _read_chrome_trace, _chrome_trace_rank)
MSPROF_DATABASE = Format(is_database, read_database, database_rank)
CANN_FOLDER = Format(lambda head: False, read_cann, lambda path, head: None)
"""A folder, not a file: discovery tells it by its layout."""

FORMATS = (CHROME_TRACE, MSPROF_DATABASE, CANN_FOLDER)
"""Where one capture was exported in several formats, the first of them is read."""
