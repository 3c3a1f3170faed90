"""What both runners can be told."""

from dataclasses import dataclass, field

from launchtree.broker._topics import DEFAULT_PARTITIONS
from launchtree.core._limits import MAX_OPEN_CALLS
from launchtree.core.detect._thresholds import Thresholds
from launchtree.metrics._snapshot import MAX_SERIES

MAX_BATCH_BYTES = 2**25
POLL_BYTES = 2**24
"""A poll ends with the record that passes this."""
FETCHED_MEBIBYTES = 2 * (POLL_BYTES + MAX_BATCH_BYTES) // 2**20
"""The most that is unpacked at a time: in each stage, a poll and the rest of its last batch."""


@dataclass(frozen=True)
class Settings:
    source_timeout_seconds: float = 900
    """A source that sends nothing for this long is closed, and its unfinished trees come out."""
    series_expiry_seconds: float = 900
    """A job's series go this long after the last that was heard of it."""
    max_rank_series: int = 128
    max_series: int = MAX_SERIES
    history_mebibytes: int = 128
    buffer_mebibytes: int = 256
    """For records that have been fetched, and summaries that wait for a partition that is behind."""
    thresholds: Thresholds = field(default_factory=dict)
    max_open_calls: int = MAX_OPEN_CALLS
    publish_trees: bool = True
    native: bool = True
    """Stage 1 uses the extension, if that is there."""
    partitions: int = DEFAULT_PARTITIONS
    connect_seconds: float = 30
    checkpoint_seconds: float = 10
    session_seconds: float = 10
