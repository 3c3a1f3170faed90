"""Send ready-made frames. Unlike a live publisher, this waits instead of dropping, and says when it fails."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from launchtree.broker._connection import Connection
from launchtree.broker._errors import BrokerError
from launchtree.broker._topics import EVENTS, ensure_topics
from launchtree.producer.transport._kafka import KafkaSink
from launchtree.producer.transport._sender import Sender
from launchtree.producer.transport._sinks import DeliveryError, HttpSink, Record, Sink
from launchtree.wire._encoding import encode_compact
from launchtree.wire._frames import Frame


def send_frames(
    frames: Iterable[Frame],
    *,
    connection: Connection | None = None,
    url: str | None = None,
    retrying: Callable[[str], None] | None = None,
) -> int:
    """Return the number of frames once all are accepted, or raise DeliveryError.

    Frames that come in real time must outlast a restart of their destination: give `retrying`, which is told of it.
    """
    sender = Sender(_open_sink(connection, url), live=False, retrying=retrying)
    count = 0
    try:
        for frame in frames:
            sender.put(Record(frame.source.encode(), encode_compact(frame), len(frame.events)))
            count += 1
        sender.drain(None)
    except Exception:
        with suppress(DeliveryError):
            sender.drain(None)
        raise
    finally:
        sender.stop(1)
    return count


def _open_sink(connection: Connection | None, url: str | None) -> Sink:
    if url is not None and connection is None:
        return HttpSink(url)
    if url is not None or connection is None:
        raise ValueError("give either a connection or a URL")
    try:
        asyncio.run(ensure_topics(connection, (EVENTS,)))
    except BrokerError as error:
        raise DeliveryError(str(error)) from None
    return KafkaSink(connection)
