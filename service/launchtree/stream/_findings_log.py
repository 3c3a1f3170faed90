"""Reads the findings topic."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from typing import Any

import msgspec

from launchtree.broker._connection import Connection
from launchtree.broker._topics import FINDINGS
from launchtree.core.views._recent import RESOLVED_SHOWN_NS
from launchtree.stream._process import Process
from launchtree.stream._tail import read_topic
from launchtree.wire._findings import Finding

_decode = msgspec.json.Decoder(Finding).decode


async def follow_findings(connection: Connection, process: Process, stop: asyncio.Event) -> None:
    """Keep what a replica shows in step with all replicas' findings."""
    began_ns = time.time_ns()
    async with aclosing(read_topic(connection, FINDINGS, began_ns - RESOLVED_SHOWN_NS, to_end=False)) as polls:
        async for records, _ in polls:
            for finding, at_ns in findings_in(records):
                # The replica that resolved an earlier one may have died before it wrote it into the history.
                process.note(finding, at_ns, is_own=at_ns < began_ns)
            if stop.is_set():
                return


def findings_in(records: Iterable[Any]) -> Iterator[tuple[Finding, int]]:
    for record in records:
        try:
            yield _decode(record.value or b""), record.timestamp * 10**6
        except (msgspec.DecodeError, UnicodeError):
            continue  # not written by us
