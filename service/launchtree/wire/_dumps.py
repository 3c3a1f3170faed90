"""What frames say when they come from a dump of a rank's last calls, such as PyTorch's Flight Recorder writes."""

DUMP = "dump"
"""The capability of a source whose trees have no times, and whose last frame says where it stood at one moment.

There, progress has `since_ns` only if `sent_ns` is that moment. Without `sent_ns`, it is not known where it stood.
"""
MOVING = "moving"
"""The capability of a dump whose rank is known to have gone on, after the dump or past its unfinished calls."""
CALL_FAILED = "call_failed"
"""The capability of a dump in which an unfinished call has timed out or failed."""


def call_note(group: str, seq: int) -> str:
    """The `note` of a dump whose `stack` is of this collective, and not of where the rank stands."""
    return f"the stack is of collective {seq} of group {group}"
