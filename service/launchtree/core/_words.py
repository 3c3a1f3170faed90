"""Times, sizes, ranks and processes as a person reads them."""

from collections.abc import Iterable
from itertools import groupby

from launchtree.wire._findings import RankProcess


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(time_ns: float) -> str:
    for unit, unit_ns in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(time_ns) >= unit_ns:
            return f"{_rounded(time_ns / unit_ns)} {unit}"
    return f"{time_ns:.0f} ns"


def elapsed(time_ns: float) -> str:
    """As `duration`, and in minutes, hours or days if it is long."""
    for unit, unit_ns in (("d", 86_400e9), ("h", 3600e9), ("min", 60e9)):
        if abs(time_ns) >= 2 * unit_ns:
            return f"{_rounded(time_ns / unit_ns)} {unit}"
    return duration(time_ns)


def hours(time_ns: float) -> str:
    """A bare number, with no exponent."""
    return _rounded(max(round(time_ns / 3600e9, 4), 0.0001))


def hour_count(count: float) -> str:
    return "0" if not count else _rounded(count) if count >= 0.001 else "< 0.001"


def size(count: float) -> str:
    for unit, unit_bytes in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= unit_bytes:
            return f"{_rounded(count / unit_bytes)} {unit}"
    return f"{count:.0f} B"


def runs_of(ranks: Iterable[int]) -> list[tuple[int, int]]:
    """The first and the last of each run of ranks that follow one another."""
    runs = ([rank for _, rank in run] for _, run in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]))
    return [(run[0], run[-1]) for run in runs]


def rank_list(ranks: Iterable[int], most: int = 8) -> str:
    """`0-3, 8`, cut after `most` runs."""
    runs = runs_of(ranks)
    shown = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs[:most])
    return shown + (f" and {sum(last - first + 1 for first, last in runs[most:])} more" if runs[most:] else "")


def whereabouts(process: RankProcess) -> str:
    """`pod a-0, pid 42, local rank 3, device 3`, as far as that is known."""
    known = {"pod": process.pod, "pid": process.pid, "local rank": process.local_rank, "device": process.device}
    return ", ".join(f"{what} {value}" for what, value in known.items() if value is not None)
