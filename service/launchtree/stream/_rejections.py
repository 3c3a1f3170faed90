"""Counts the records that are no frames, and logs them without flooding the log."""

import logging
import time

from launchtree.core._tallies import Tallies
from launchtree.wire._decoding import FrameError

_log = logging.getLogger(__name__)
_QUIET_SECONDS = 10


class Rejections:
    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self._quiet_until: dict[str, float] = {}

    def note(self, where: str, error: FrameError) -> None:
        dropped = self._tallies.unattributed.dropped
        dropped[error.reason] += 1
        if time.monotonic() >= self._quiet_until.get(error.reason, 0):
            self._quiet_until[error.reason] = time.monotonic() + _QUIET_SECONDS
            _log.warning("skipped %s (%s, %d so far): %.300s", where, error.reason, dropped[error.reason], error)
