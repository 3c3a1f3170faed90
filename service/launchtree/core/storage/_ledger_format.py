"""The step ledger in a job's piece of a checkpoint. The rules of `_job_format.py` hold here too.

An array is stored as little-endian floats, row after row.
"""

from msgspec import Struct

from launchtree.wire._endings import Stack
from launchtree.wire._history import Stretch
from launchtree.wire._summaries import Call


class LedgerStep(Struct, array_like=True, gc=False):
    number: int
    length_ns: float
    table: bytes
    """32 bits each. The rows are input, gc, work, exposed, compute and collectives, and a rank has a column."""
    microbatches: int


class OpenStep(Struct, array_like=True, gc=False):
    heard_ns: int
    rows: bytes
    """64 bits each, as `ledger/_entries.py` packs them."""
    ranks: int


class Arrival(Struct, array_like=True, gc=False):
    late_ns: int
    size: int
    calls: dict[int, Call]


class Profile(Struct, gc=False):
    stacks: list[Stack]
    recent_ns: bytes
    """32 bits each."""
    shape: tuple[int, int]
    total_ns: list[float]


class Account(Struct, gc=False):
    parts_ns: list[float]
    """Input, gc, work, transfer and wait."""
    steps: int
    unsplit_ns: float
    paused_ns: float
    paused_steps: int
    hung_ns: float
    hung_steps: int
    first_ns: float


class Series(Struct, gc=False):
    stride: int
    stretches: list[Stretch]
    phases_ns: dict[str, int]
    recent_ns: list[list[float]]


class Ledger(Struct, gc=False, kw_only=True):
    ranks: list[int]
    """By column."""
    spans: dict[int, tuple[int, int]]
    open: dict[int, OpenStep]
    closed: int
    arrivals: dict[int, dict[int, Arrival]]
    window: list[LedgerStep]
    compared: int
    unjudged: int
    blind: int
    lengths_ns: list[float]
    calls: bytes
    """32 bits each."""
    stages: list[int]
    caused_ns: dict[int, int]
    profile: Profile
