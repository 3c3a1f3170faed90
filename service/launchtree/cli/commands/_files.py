"""The commands that pass files on: trees and replay."""

import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import msgspec

from launchtree.cli import _options as options
from launchtree.cli._terminal import follow_until_stopped, read_with_progress, warn
from launchtree.importers._trace import InputError
from launchtree.producer.transport._replay import send_frames
from launchtree.stream._embedded import Embedded
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_INTEGER


@click.command()
@options.paths
@options.job
def trees(paths: tuple[Path, ...], job: str | None) -> None:
    """Print one JSON tree per line.

    A PATH is a profiler's trace, a folder of them, or readable frames as .jsonl; any may be gzipped.
    """
    for tree in Embedded(trees=True, detail=False).run_to_end(read_with_progress(paths, job)):
        sys.stdout.buffer.write(msgspec.json.encode(tree) + b"\n")
    sys.stdout.flush()


@click.command()
@options.paths
@options.brokers
@options.prefix
@options.url
@options.job
@options.option("--follow", is_flag=True, help="Tail raw Ascend PROF_* folders until their profilers end.")
def replay(paths: tuple[Path, ...], brokers: str, prefix: str, url: str, job: str | None, follow: bool) -> None:
    """Publish files to Kafka or to a service, and exit once all is accepted."""
    to_kafka = options.one_of(brokers=brokers, url=url) == "brokers"
    read = follow_until_stopped if follow else read_with_progress
    frames = _ending(read(paths, job, f"replay-{uuid.uuid4().hex[:8]}"))
    retrying = warn if follow else None
    sent = (
        send_frames(frames, connection=options.connection(brokers, prefix), retrying=retrying)
        if to_kafka
        else send_frames(frames, url=url, retrying=retrying)
    )
    warn(f"{sent:,} frames accepted by {brokers if to_kafka else url}")


def _ending(frames: Iterable[Frame]) -> Iterator[Frame]:
    """End the sources that a file leaves open, so that a replay's end is never taken for a hang."""
    last: dict[tuple[str, str, str], Frame] = {}
    failure = None
    try:
        for frame in frames:
            identity = (frame.job, frame.attempt, frame.source)
            if identity not in last or frame.seq > last[identity].seq:
                last[identity] = msgspec.structs.replace(frame, events=[])
            yield frame
    except InputError as error:
        failure = error
    for frame in last.values():
        if frame.ended is None and frame.seq < MAX_INTEGER:
            yield msgspec.structs.replace(frame, seq=frame.seq + 1, ended="end_of_file")
    if failure:
        raise failure
