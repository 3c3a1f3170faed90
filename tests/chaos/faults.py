"""What can happen to replicas and brokers. Each fault returns once the service has recovered."""

import signal
import tempfile
import time

from tests.components import wait_until
from tests.release.released import source_of

RELEASE = "c8da8e3"


def start_with_a_broker_down(cluster):
    kafka = cluster.kafka
    *up, down = kafka.nodes
    kafka.start(up)
    replica = cluster.start_replica("--connect-seconds", 1)
    wait_until(lambda: "until more brokers are up" in replica.log, 60)
    down.start()
    wait_until(cluster.is_settled, 90)
    assert cluster.take().stop() == 0


def start_released(cluster):
    released = source_of(RELEASE, cluster.enter_context(tempfile.TemporaryDirectory()))
    for _ in range(2):
        cluster.start_replica(PYTHONPATH=released)


def rolling_upgrade(cluster):
    """As a Deployment does it, while the first jobs hang and straggle."""
    wait_until(lambda: any(finding["kind"] == "hang" for finding in cluster.load.findings), 60)
    for old in cluster.replicas[:]:
        cluster.start_replica().wait_ready()
        cluster.replicas.remove(old)
        assert old.stop() == 0, old.log
        cluster.recover("upgrade of a replica")


def kill(cluster):
    cluster.take().process.kill()
    if len(cluster.replicas) < 2:
        cluster.start_replica()
    cluster.recover("kill -9")


def pause(cluster):
    paused = cluster.take()
    paused.process.send_signal(signal.SIGSTOP)
    cluster.recover("SIGSTOP")
    paused.process.send_signal(signal.SIGCONT)
    cluster.replicas.append(paused)
    cluster.recover("SIGCONT")


def scale(cluster):
    if len(cluster.replicas) < 3:
        cluster.start_replica()
        cluster.recover("scale up")
    else:
        began_ns, leaving = time.time_ns(), cluster.take()
        assert leaving.stop() == 0, leaving.log
        cluster.recover("scale down", began_ns)


def backlog(cluster):
    """No replica runs for longer than a hang lasts."""
    while cluster.replicas:
        cluster.take().process.kill()
    time.sleep(cluster.outage_seconds)
    cluster.start_replica()
    cluster.start_replica()
    cluster.recover("no replica")


def other_thresholds(cluster):
    odd = cluster.start_replica("--phase-seconds", 999)
    wait_until(lambda: "another replica has --phase-seconds 1800 (here 999)" in odd.log, 60)
    cluster.replicas.remove(odd)
    assert odd.stop() == 0, odd.log
    cluster.recover("other thresholds")


def broker_restart(cluster):
    cluster.rng.choice(cluster.kafka.nodes).restart()
    cluster.recover("broker restart")
    cluster.wait_for_all_copies()


def broker_kill(cluster):
    """The others take over."""
    node = cluster.rng.choice(cluster.kafka.nodes)
    node.kill()
    cluster.recover("broker killed")
    node.start()
    cluster.wait_for_all_copies()


def outage(cluster):
    cluster.kafka.kill()
    until = time.monotonic() + cluster.outage_seconds
    wait_until(lambda: all(replica.status("/readyz") == 503 for replica in cluster.replicas))
    while time.monotonic() < until:
        for replica in cluster.replicas:
            assert (replica.status("/healthz"), replica.status("/readyz")) == (200, 503), replica.log
        time.sleep(0.5)
    cluster.kafka.start()
    cluster.recover("outage")
    cluster.wait_for_all_copies()


def outage_then_lag(cluster):
    """One replica comes back from it late."""
    cluster.kafka.kill()
    late = cluster.take()
    late.process.send_signal(signal.SIGSTOP)
    time.sleep(cluster.outage_seconds / 4)
    cluster.kafka.start()
    cluster.recover("outage")
    late.process.send_signal(signal.SIGCONT)
    cluster.replicas.append(late)
    cluster.recover("SIGCONT")
    cluster.wait_for_all_copies()
