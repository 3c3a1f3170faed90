"""The engine, as commands that analyse files set it up."""

from launchtree.core.detect._thresholds import Thresholds
from launchtree.stream._embedded import Embedded
from launchtree.stream._settings import Settings

_OPEN_CALLS = 5_000_000
"""Files are read one after another, so all calls of the first ranks wait for the last one's."""


def engine_for_files(thresholds: Thresholds, *, detail: bool = True) -> Embedded:
    return Embedded(Settings(thresholds=thresholds, max_open_calls=_OPEN_CALLS), detail=detail)
