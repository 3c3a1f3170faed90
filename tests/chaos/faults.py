"""Replicas on one broker, and what can happen to them. Each fault returns once the service has recovered."""

import re
import signal
import time
from collections import defaultdict
from contextlib import ExitStack

from tests.chaos.load import PARTITIONS
from tests.components import wait_until
from tests.serving import Service

SESSION_SECONDS = 3
_PATIENCE_SECONDS = 90
_LAG = re.compile(r"^launchtree_consumer_lag_records{(.*)}", re.MULTILINE)


class Cluster(ExitStack):
    def __init__(self, kafka, prefix, load, rng, outage_seconds):
        super().__init__()
        self.replicas = []
        self.recoveries = defaultdict(list)
        """Seconds, by what was recovered from."""
        self._kafka, self._prefix, self._load, self._rng = kafka, prefix, load, rng
        self._outage_seconds = outage_seconds

    def start_replica(self):
        flags = ["--brokers", self._kafka.brokers, "--prefix", self._prefix, "--partitions", PARTITIONS]
        flags += ["--source-timeout-seconds", 30]  # less than a long outage, which must close no source
        flags += ["--series-expiry-seconds", 10]
        self.replicas.append(
            self.push(Service(*flags, "--session-seconds", SESSION_SECONDS, "--checkpoint-seconds", 1))
        )

    def kill(self):
        self._take().process.kill()
        if len(self.replicas) < 2:
            self.start_replica()
        self._recover("kill -9")

    def pause(self):
        paused = self._take()
        paused.process.send_signal(signal.SIGSTOP)
        self._recover("SIGSTOP")
        paused.process.send_signal(signal.SIGCONT)
        self.replicas.append(paused)
        self._recover("SIGCONT")

    def scale_up(self):
        self.start_replica()
        self._recover("scale up")

    def scale_down(self):
        began_ns = time.time_ns()
        leaving = self._take()
        assert leaving.stop() == 0, leaving.log
        self._recover("scale down", began_ns)

    def broker_restart(self):
        self._kafka.restart()
        self._recover("broker restart")

    def broker_outage(self):
        self._kafka.kill()
        until = time.monotonic() + self._outage_seconds
        wait_until(lambda: all(replica.status("/readyz") == 503 for replica in self.replicas))
        while time.monotonic() < until:
            for replica in self.replicas:
                assert (replica.status("/healthz"), replica.status("/readyz")) == (200, 503), replica.log
            time.sleep(0.5)
        self._kafka.start()
        self._recover("broker outage")

    def is_settled(self):
        """Every replica is ready and has work, and each partition of both stages has exactly one owner."""
        for replica in self.replicas:
            assert replica.process.poll() is None, f"a replica died:\n{replica.log}"
        if any(replica.status("/readyz") != 200 for replica in self.replicas):
            return False
        # Not the full parser, which would take the processor from what is being timed.
        lags = [_LAG.findall(replica.request("/metrics")[1]) for replica in self.replicas]
        owned = [labels for each in lags for labels in each]
        both_stages = all(topic in "".join(each) for each in lags for topic in (".events", ".progress"))
        return both_stages and len(owned) == len(set(owned)) == 2 * PARTITIONS

    def _take(self):
        return self.replicas.pop(self._rng.randrange(len(self.replicas)))

    def _recover(self, kind, began_ns=None):
        now_ns = time.time_ns()
        wait_until(lambda: min(self._load.replayed_ns) > now_ns and self.is_settled(), _PATIENCE_SECONDS)
        self.recoveries[kind].append((time.time_ns() - (began_ns or now_ns)) / 1e9)
