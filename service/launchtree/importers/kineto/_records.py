"""Sorts a Kineto file's records into the few kinds that matter, with exact times.

The file is first split into undecoded records, which point into its bytes, and each is then decoded alone. So an odd
record costs only itself, and a record that is not wanted leaves nothing in memory.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from launchtree.importers._numbers import natural
from launchtree.importers.kineto._kernels import operator_op
from launchtree.wire._events import Operator
from launchtree.wire._limits import MAX_INTEGER, MAX_TEXT

T = TypeVar("T")

LAST_THREAD = 2**31 - 1
"""A launch id is thread * 2^32 + n, and has to fit 63 bits."""
UNTIED_THREAD = LAST_THREAD
"""Holds the spans invented for communication kernels, where they can claim nothing else."""
UNLAUNCHED_THREAD = LAST_THREAD - 1
"""Holds the spans invented for compute."""

_NULL = Raw(b"null")
_EXACT = Context(prec=40)
_DEVICE = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}
_RUNTIME = {"cuda_runtime", "cuda_driver", "runtime", "xpu_runtime", "xpu_driver", "privateuse1_runtime"}
_HOST = {"cpu_op", "user_annotation", "operator"}
_LIBRARIES = ("nccl:", "rccl:")
_WANTED = ("c10d::", "record_param_comms", *_LIBRARIES, "gloo:", "ProfilerStep#", "enumerate(DataLoader)")
_NO_OPERATORS = ("record_param_comms", *_LIBRARIES, "gloo:", "ProfilerStep#", "enumerate(DataLoader)")
"""Annotations that some versions file as operators."""


class _File(Struct, rename="camel"):
    trace_events: list[Raw] | None = None
    schema_version: Raw = _NULL
    base_time_nanoseconds: Raw = _NULL
    distributed_info: Raw = _NULL
    host_name: Raw = msgspec.field(default=_NULL, name="host_name")


class _Ids(Struct, gc=False):
    correlation: Any = None
    device: Any = None
    stream: Any = None
    external: Any = msgspec.field(default=None, name="External id")
    old_external: Any = msgspec.field(default=None, name="external id")
    graph: Any = msgspec.field(default=None, name="graph id")
    collective: Any = msgspec.field(default=None, name="Collective name")


class _Record(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: Raw = _NULL
    dur: Raw = _NULL
    args: _Ids | list[Any] | str | float | bool | None = None


class Span(Struct, gc=False, eq=False):
    """An operator, an annotation, or a call to the runtime or the driver. Only the first two keep their `args`."""

    name: str
    thread: int
    begin_ns: int
    end_ns: int
    args: dict[str, Any] | None = None

    def arg(self, key: str) -> Any:
        return self.args.get(key) if self.args else None

    @property
    def in_library(self) -> bool:
        return self.name.startswith(_LIBRARIES)


class Kernel(Struct, gc=False, eq=False):
    """A kernel, copy or fill on a device. Only a collective's keeps its `args`."""

    name: str
    device: int
    stream: int
    times: tuple[int, int] | None
    correlation: int | None = None
    external: int | None = None
    graph: int | None = None
    args: dict[str, Any] | None = None


@dataclass
class Records:
    distributed: dict[str, Any]
    node: str | None
    pid: int | None = None
    kernels: list[Kernel] = field(default_factory=list)
    runtime: dict[int, Span] = field(default_factory=dict)
    """By correlation."""
    spans: list[Span] = field(default_factory=list)
    """In order of their beginning, parents before children."""
    communicating: list[Span] = field(default_factory=list)
    """Likewise, the operators of other libraries that are collectives."""
    operators: list[Operator] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)


def text(value: object) -> str | None:
    value = natural(value) if type(value) is float else value
    return str(value)[:MAX_TEXT] if type(value) in (str, int) and value != "" else None


_FILE = msgspec.json.Decoder(_File | list[Raw])
_RECORD = msgspec.json.Decoder(_Record)
_DECIMAL = msgspec.json.Decoder(Decimal)
_NO_IDS = _Ids()
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_ANY = msgspec.json.Decoder()


def _decode(decoder: "msgspec.json.Decoder[T]", raw: Raw) -> T | None:
    """None where the value has another shape. Kineto writes names byte for byte, valid UTF-8 or not."""
    try:
        return decoder.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        try:
            return decoder.decode(bytes(raw).decode(errors="replace"))
        except msgspec.DecodeError:
            return None


def _arguments(raw: Raw) -> dict[str, Any] | None:
    args = (_decode(_OBJECT, raw) or {}).get("args")
    return args if isinstance(args, dict) else None


def _nanoseconds(raw: Raw) -> int | None:
    # The two ways in which Kineto writes them come first, since this is a quarter of an import's time.
    written = bytes(raw)
    if len(written) < 17 and written.isdigit():
        return int(written) * 1000
    whole, _, fraction = written.partition(b".")
    digits = whole + fraction.ljust(3, b"0")
    if len(fraction) <= 3 and len(digits) < 20 and digits.isdigit():
        return int(digits)
    microseconds = _decode(_DECIMAL, raw)
    if microseconds is None or not microseconds.is_finite() or not 0 <= microseconds <= MAX_INTEGER:
        return None
    return round(microseconds.scaleb(3, _EXACT))


def _times(record: _Record, base_ns: int) -> tuple[int, int] | None:
    """None for what Kineto could not time, which it writes as zeros."""
    begin, duration = _nanoseconds(record.ts), _nanoseconds(record.dur)
    if begin is None or duration is None or begin == duration == 0 or base_ns + begin + duration > MAX_INTEGER:
        return None
    return base_ns + begin, base_ns + begin + duration


class _Threads(dict[tuple[object, object], int]):
    """A thread keeps its id where that is small and its own. Others count down from the top."""

    def __init__(self) -> None:
        self._taken = {UNTIED_THREAD, UNLAUNCHED_THREAD}
        self._spare = LAST_THREAD

    def __missing__(self, key: tuple[object, object]) -> int:
        spelled = (text(key[0]) or str(key[0]), text(key[1]) or str(key[1]))
        if spelled != key:
            thread = self[spelled]
        elif (tid := natural(key[1], LAST_THREAD)) is not None and tid not in self._taken:
            thread = tid
        else:
            while self._spare in self._taken:
                self._spare -= 1
            thread = self._spare
        self._taken.add(thread)
        self[key] = thread
        return thread


def _id_or_row(argument: object, row: object) -> int:
    """A device or a stream: the argument, or else the number of the row that shows it, such as `stream 7`."""
    number = natural(argument)
    if number is None and (digits := re.search(r"\d+", str(row))):
        number = natural(digits[0])
    return number or 0


def _kernel(raw: Raw, record: _Record, name: str, times: tuple[int, int] | None) -> Kernel:
    ids = record.args if isinstance(record.args, _Ids) else _NO_IDS
    correlation = natural(ids.correlation)
    external = natural(ids.external or ids.old_external)
    return Kernel(
        name,
        _id_or_row(ids.device, record.pid),
        _id_or_row(ids.stream, record.tid),
        times,
        correlation,
        # Some versions repeat the correlation here, which would point at an unrelated operator.
        external if external != correlation else None,
        natural(ids.graph) or None,
        _arguments(raw) if ids.collective else None,
    )


def _open(data: bytes) -> _File:
    try:
        file: _File | list[Raw] = _FILE.decode(data)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a PyTorch trace: {error}") from None
    except RecursionError:
        raise ValueError("not a PyTorch trace: its JSON is nested too deeply") from None
    return _File(file) if isinstance(file, list) else file


def read_records(data: bytes) -> Records:
    file = _open(data)
    if file.trace_events is None:
        raise ValueError("not a PyTorch trace: it has no traceEvents")
    records = Records(_decode(_OBJECT, file.distributed_info) or {}, text(_decode(_ANY, file.host_name)))
    base_ns = natural(_decode(_ANY, file.base_time_nanoseconds)) or 0
    recognised = bool(records.distributed) or file.schema_version != _NULL
    threads = _Threads()
    names: dict[str, str] = {}
    for raw in file.trace_events:
        record = _decode(_RECORD, raw)
        if record is None:
            records.dropped["malformed_record"] += 1
            continue
        if record.ph != "X":
            continue
        category, name = (record.cat or "").lower(), record.name or "unknown"
        # The profiler of before Kineto has no categories, and names its one process.
        is_host = category in _HOST or record.pid == "CPU functions"
        if not (is_host or category in _DEVICE or category in _RUNTIME):
            continue
        recognised = True
        if records.pid is None and category not in _DEVICE:
            records.pid = natural(record.pid)
        is_operator = is_host and category != "user_annotation" and not name.startswith(_NO_OPERATORS)
        is_wanted = is_host and name.startswith(_WANTED)
        if is_host and not (is_operator or is_wanted):
            continue
        name = names.get(name) or names.setdefault(name, name[:MAX_TEXT])
        times = _times(record, base_ns)
        if category in _DEVICE:
            records.kernels.append(_kernel(raw, record, name, times))
        elif times is None:
            records.dropped["span_without_times"] += 1
        elif is_host:
            thread = threads[record.pid, record.tid]
            if is_operator:
                records.operators.append(Operator(thread, *times, name, "execute"))
                if operator_op(name):
                    records.communicating.append(Span(name, thread, *times, _arguments(raw)))
            if is_wanted:
                records.spans.append(Span(name, thread, *times, _arguments(raw)))
        elif isinstance(record.args, _Ids) and (correlation := natural(record.args.correlation)) is not None:
            records.runtime.setdefault(correlation, Span(name, threads[record.pid, record.tid], *times))
    if not recognised:
        raise ValueError("not a PyTorch trace: it has no operator, runtime call or kernel")
    records.spans.sort(key=lambda span: (span.begin_ns, -span.end_ns, span.in_library, span.name[0] != "c"))
    records.communicating.sort(key=lambda span: (span.begin_ns, -span.end_ns))
    return records
