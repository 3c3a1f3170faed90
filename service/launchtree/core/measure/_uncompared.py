"""Why a call that was seen could not be compared across ranks."""

from launchtree.wire._collectives import POINT_TO_POINT as _TRANSFERS
from launchtree.wire._events import OpInfo

NO_TIMES, NO_GROUP, NO_NUMBER, POINT_TO_POINT = "no_device_times", "no_group", "no_number", "point_to_point"
ONE_RANK, SHIFTED, NOT_REPORTED = "one_rank", "shifted", "not_reported"
"""Stage 2 finds these."""


def unmatchable(info: OpInfo) -> str:
    """For a call that stage 2 is not told of."""
    if info.peer is not None or info.op in _TRANSFERS:
        return POINT_TO_POINT
    return NO_GROUP if info.group is None else NO_NUMBER
