"""A time as a date, for the page and the terminal."""

from datetime import datetime, timezone

_EARLIEST_NS = 10**18
"""2001. An earlier time is on a clock that counts from something else, such as the machine's start."""


def date(time_ns: int) -> str:
    if time_ns < _EARLIEST_NS:
        return "(no date)"
    return f"{datetime.fromtimestamp(min(time_ns, 2**64) // 10**9, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
