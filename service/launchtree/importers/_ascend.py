"""Ascend timelines."""

from launchtree.importers._trace import Trace


def is_ascend(data: bytes) -> bool:
    return b'"Ascend Hardware"' in data or b'"CANN"' in data


def read_ascend(data: bytes) -> Trace:
    raise ValueError("Ascend timelines cannot be read yet")
