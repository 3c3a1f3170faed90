"""Replicas on a cluster of brokers, and when they count as recovered."""

import re
import resource
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.chaos.jobs import PARTITIONS
from tests.chaos.undisturbed import SOURCE_TIMEOUT_SECONDS
from tests.components import wait_until
from tests.serving import Service
from tests.stream.topics import Topics

SESSION_SECONDS = 3
MEMORY_CAP = 2 * 2**30
_PATIENCE_SECONDS = 180
_LAG = re.compile(r"^launchtree_consumer_lag_records{(.*)}", re.MULTILINE)


class Cluster(ExitStack):
    def __init__(self, kafka, prefix, load, rng, outage_seconds):
        super().__init__()
        self.kafka, self.prefix, self.load, self.rng, self.outage_seconds = kafka, prefix, load, rng, outage_seconds
        self.topics = Topics(kafka.brokers, prefix)
        self.replicas = []
        self.recoveries = defaultdict(list)
        """Seconds, by what was recovered from."""
        self.unpublishable = set()
        """Jobs whose one tree cannot fit its topic."""
        self.peak_mebibytes = 0

    def start_replica(self, *flags, **variables):
        flags += ("--brokers", self.kafka.brokers, "--prefix", self.prefix, "--partitions", PARTITIONS)
        flags += ("--source-timeout-seconds", SOURCE_TIMEOUT_SECONDS, "--series-expiry-seconds", 10)
        replica = Service(*flags, "--session-seconds", SESSION_SECONDS, "--checkpoint-seconds", 1, **variables)
        resource.prlimit(replica.process.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        self.replicas.append(self.push(replica))
        return replica

    def take(self):
        return self.replicas.pop(self.rng.randrange(len(self.replicas)))

    def total(self, name, **labels):
        return sum(replica.total(f"launchtree_{name}", **labels) for replica in self.replicas)

    def is_settled(self):
        """Every replica is ready and has work, and each partition of both stages has exactly one owner."""
        for replica in self.replicas:
            assert replica.process.poll() is None, f"a replica died:\n{replica.log}"
            self.peak_mebibytes = max(self.peak_mebibytes, peak_mebibytes(replica))
        if any(replica.status("/readyz") != 200 for replica in self.replicas):
            return False
        # Not the full parser, which would take the processor from what is being timed.
        lags = [_LAG.findall(replica.request("/metrics")[1]) for replica in self.replicas]
        owned = [labels for each in lags for labels in each]
        both_stages = all(topic in "".join(each) for each in lags for topic in (".events", ".progress"))
        return both_stages and len(owned) == len(set(owned)) == self.load.partitions + PARTITIONS

    def recover(self, kind, began_ns=None):
        now_ns = time.time_ns()
        wait_until(lambda: min(self.load.replayed_ns) > now_ns and self.is_settled(), _PATIENCE_SECONDS)
        self.recoveries[kind].append((time.time_ns() - (began_ns or now_ns)) / 1e9)

    def wait_for_all_copies(self):
        """Until then, the loss of another broker would be an outage."""

        def in_sync():
            with suppress(Exception):
                topics = self.topics.administer(lambda admin: admin.describe_topics())
                return all(len(p["isr"]) == len(self.kafka.nodes) for topic in topics for p in topic["partitions"])

        wait_until(in_sync, _PATIENCE_SECONDS)


def peak_mebibytes(service):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1]) // 1024
