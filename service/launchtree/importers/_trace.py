"""What an importer makes of one file."""

from collections import Counter
from dataclasses import dataclass, field

from launchtree.wire._events import Event


class InputError(Exception):
    """A file cannot be used. The message is one line that names the file and the cause."""


class ForeignFileError(InputError):
    """A file is not a trace. That is an error where the user named it, and none in a folder."""


@dataclass
class Trace:
    """One rank's events in reporting order, with what the file says about the rank."""

    format: str
    events: list[Event]
    rank: int | None = None
    world_size: int | None = None
    node: str | None = None
    pid: int | None = None
    device: str | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    """Records that could not be translated, by reason."""
    likely_rank: int | None = None
    """What the records suggest, for when neither the file nor its path states a rank."""
    capabilities: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    """Lines for the user, each of which is shown after the file's name."""
