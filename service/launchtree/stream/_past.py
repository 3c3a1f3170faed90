"""The cluster as its topics have it, with no service."""

import time

from launchtree.broker._connection import Connection
from launchtree.broker._topics import FINDINGS, HISTORY, BrokerError
from launchtree.core.views._cluster import Cluster
from launchtree.core.views._recent import RecentFindings
from launchtree.core.views.history._store import History
from launchtree.stream._findings_log import findings_in
from launchtree.stream._tail import read_topic

_MOST_FINDINGS = 1_000_000
_MOST_BYTES = 2**30


async def past_cluster(connection: Connection, job: str | None, since_ns: int) -> Cluster:
    """The last word on each finding that was open, and each attempt that ran, at some time since then."""
    recent, history, notes = RecentFindings(_MOST_FINDINGS), History(_MOST_BYTES), []
    async for records, _ in read_topic(connection, FINDINGS, since_ns, to_end=True):
        for finding, at_ns in findings_in(records):
            if job in (None, finding.job):
                recent.post(finding, at_ns)
    try:
        async for records, _ in read_topic(connection, HISTORY, since_ns, to_end=True):
            for record in records:
                history.read(record.key, record.value, record.timestamp * 10**6)
    except BrokerError as error:
        notes.append(f"the history could not be read, so only findings are given: {error}")
    # A new owner writes what has ended again, and findings come from their own topic.
    kept = {
        key: each for key, each in history.frozen().items() if job in (None, each.job) and each.clock_ns >= since_ns
    }
    return Cluster(time.time_ns(), kept, recent.findings(), notes)
