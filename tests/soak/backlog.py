"""A replica under a cap on its memory catches up on a backlog, and then another on one ten times as long."""

import argparse
import logging
import resource
import sys
import tempfile
import time
from contextlib import redirect_stdout
from io import StringIO
from math import inf

from launchtree.broker._topics import DEFAULT_PARTITIONS
from launchtree.simulation._faults import Fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.wire._encoding import encode_compact
from launchtree.wire._events import Launch
from tests.benchmarks.filling import pace
from tests.benchmarks.workloads import Record
from tests.chaos.cluster import peak_mebibytes
from tests.components.kafka import Kafka
from tests.core.making import frame
from tests.serving import Service
from tests.stream.topics import Topics

CULPRIT = 5


def catch_up(kafka, times, options):
    """Large frames hold one partition back, so that all of the job's other summaries have to wait for it."""
    prefix = f"times-{times}"
    topics = Topics(kafka.brokers, prefix)
    topics.create({}, DEFAULT_PARTITIONS)
    large = encode_compact(frame(0, [Launch(7, n, n, f"{n:1000}") for n in range(15_000)], job="large", ended="exit"))
    topics.write("events", [(b"large", large)] * 160 * times, compression_type="zstd", max_request_size=2**24)
    scenario = Scenario(options.ranks, 40 * times, (Fault("device", CULPRIT),), layers=2, pipeline_parallel=1)
    records = [Record(each.source, encode_compact(each), len(each.events)) for each in simulate(scenario)]
    pace(kafka.brokers, f"{prefix}.events", records, inf, inf)
    flags = ["--brokers", kafka.brokers, "--prefix", prefix, "--buffer-mebibytes", options.buffer_mebibytes]
    service, began, waiting = Service(*flags), time.monotonic(), 0
    resource.prlimit(service.process.pid, resource.RLIMIT_AS, (options.cap_mebibytes * 2**20,) * 2)
    with redirect_stdout(StringIO()), service:
        while [row["state"] for row in service.json(f"/v1/jobs?job={scenario.job}")] != ["finished"]:
            assert time.monotonic() - began < 300 * times, service.log
            waiting = max(waiting, service.total("launchtree_backlog_bytes") / 2**20)
            time.sleep(1)
        found = [(finding["kind"], finding["ranks"]) for finding in service.findings()]
        dropped = {each.labels["reason"] for each in service.samples("launchtree_dropped_total") if each.value}
        figures = (
            f"{times:2} times: {sum(record.events for record in records):,} events and {160 * times} large frames "
            f"in {time.monotonic() - began:.0f} s; at most {peak_mebibytes(service)} MiB resident, {waiting:.0f} MiB "
            f"waiting; {service.total('launchtree_rereads_total'):.0f} rereads; found {found}; dropped {dropped}"
        )
    print(figures, flush=True)
    return found == [("straggler", [CULPRIT])] and not dropped & {"late_call", "late_step", "match_evicted"}


def main():
    parser = argparse.ArgumentParser(prog="make backlog", description=__doc__)
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--buffer-mebibytes", type=int, default=128)
    parser.add_argument("--cap-mebibytes", type=int, default=1024, help="of address space")
    options = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="launchtree-backlog-") as folder, Kafka(folder) as kafka:
        return not all(catch_up(kafka, times, options) for times in (1, 10))


if __name__ == "__main__":
    sys.exit(main())
