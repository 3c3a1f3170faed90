"""A dump as PyTorch writes it, in either form. The JSON form has 0 for a time that the pickle has as None."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from launchtree.importers._files import plain_name, read_bytes, shown, unreadable
from launchtree.importers._trace import InputError
from launchtree.importers.flight._pickles import PickleError, load_plain
from launchtree.wire._events import Natural

_PICKLE = re.compile(rb"\x80[\x02-\x05](\x95.{8})?\}", re.DOTALL)
_KEYS = rb"(pg_config|pg_status|collective_seq_id|nccl_comm_state|comm_lib_version)"
_PICKLE_KEY = re.compile(rb"[\x00\x09-\x11]" + _KEYS)
_JSON_KEY = re.compile(rb'"' + _KEYS + rb'"\s*:')
_JSON_START = re.compile(rb'\{\s*"(entries|version|nccl_version|' + _KEYS + rb')"')
_NAME = re.compile(r"(nccl|comm_lib)_trace_rank_\d+(\.\w+)?")
_OBJECTS, _OBJECTS_PER_BYTE = 200_000, 8
"""What a pickle may hold, by its size on disk. A gzipped dump has up to two for each byte."""


class CodeFrame(Struct, frozen=True, gc=False):
    name: str = ""
    filename: str = ""
    line: int = 0


class Entry(Struct, gc=False):
    process_group: Annotated[list[str], Meta(min_length=1)]
    """Its name and its description."""
    collective_seq_id: Natural
    profiling_name: str
    time_created_ns: Natural = 0
    record_id: Natural = 0
    pg_id: Natural | None = None
    p2p_seq_id: Natural = 0
    input_sizes: list[list[int]] = []
    output_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    state: str = "scheduled"
    retired: bool = False
    time_discovered_started_ns: Natural | None = None
    time_discovered_completed_ns: Natural | None = None
    timeout_ms: int = 0
    frames: tuple[CodeFrame, ...] = ()
    """The innermost comes first."""


class GroupConfig(Struct):
    desc: str = ""
    ranks: str | list[int] = ""


class GroupStatus(Struct):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class Document(Struct):
    version: str
    entries: list[Entry] = []
    pg_config: dict[str, GroupConfig] = {}
    pg_status: dict[str, GroupStatus] = {}
    """By `pg_id`, which each process counts for itself."""


def is_dump(head: bytes) -> bool:
    if _PICKLE.match(head):
        return bool(_PICKLE_KEY.search(head))
    return bool(_JSON_START.match(head) and _JSON_KEY.search(head))


def is_named_as_dump(path: Path) -> bool:
    """Whether it has the name that PyTorch gives by default, and so is a dump however little is left of it."""
    return bool(_NAME.fullmatch(plain_name(path)))


def read_document(path: Path) -> Document:
    data = read_bytes(path)
    try:
        if data.startswith(b"\x80"):
            plain = load_plain(data, _OBJECTS + _OBJECTS_PER_BYTE * path.stat().st_size)
            document = msgspec.convert(plain, Document, strict=False)
        else:
            document = msgspec.json.decode(data, type=Document, strict=False)
    except OSError as error:
        raise unreadable(path, error) from None
    except PickleError as error:
        cause = str(error)
    except msgspec.ValidationError as error:
        cause = f"not a Flight Recorder dump of version 2: {shown(str(error))}"
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cut = "truncated" in str(error) or not data
        cause = (
            "cut short: the dump ends early" if cut else "not a Flight Recorder dump: it is neither a pickle nor JSON"
        )
    else:
        if document.version.partition(".")[0] == "2":
            return document
        cause = f"a Flight Recorder dump of version {document.version[:20]!a}, and only version 2 is read"
    raise InputError(f"{shown(path)}: {cause}")
