"""The header of a Kafka record that says for how long its frame waited in the producer."""

from collections.abc import Iterable

_HEADER = "waited_ms"
_SHORTEST_SECONDS = 0.25
_MOST_DIGITS = 12


def headers_for(waited_seconds: float) -> list[tuple[str, bytes]]:
    return [(_HEADER, b"%d" % (waited_seconds * 1000))] if waited_seconds >= _SHORTEST_SECONDS else []


def waited_ns(headers: Iterable[tuple[str, bytes | None]]) -> int:
    """0 if they do not say."""
    for name, value in headers:
        if name == _HEADER and value and value.isdigit() and len(value) <= _MOST_DIGITS:
            return int(value) * 10**6
    return 0
