"""The consuming processes, and the one way in which all of them are timed.

A contestant lives through many turns, so that it is warm and its start is not counted. For a turn it is stopped, its
topic is filled, and it goes on. The kernel's CPU clock of the process is read before that, and again once the process
has fallen quiet and says that it has counted every event.
"""

import asyncio
import ctypes
import re
import signal
import subprocess
import sys
import time
import urllib.request
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from launchtree.broker._connection import Connection
from launchtree.broker._topics import ensure_topics
from launchtree.producer.transport._sinks import HttpSink
from launchtree.producer.transport._sinks import Record as Posted
from tests.benchmarks.filling import fill
from tests.benchmarks.installing import peers_python, streams_class_path
from tests.benchmarks.workloads import ROOT, one_event_each
from tests.components import free_port, wait_until
from tests.serving import environment

CHECKPOINT_SECONDS = 10
_LOOK_SECONDS = 0.1
_QUIET_SHARE = 0.2
_TURN_SECONDS = 900
_SAMPLE = re.compile(r"^launchtree_(\w+)(\{.*\})? (\S+)$", re.MULTILINE)


class Turn(NamedTuple):
    events: int
    trees: int
    cpu_seconds: float

    @property
    def rate(self):
        return self.events / self.cpu_seconds


def new_topics(kafka):
    prefix = f"bench-{uuid.uuid4().hex[:8]}"
    asyncio.run(ensure_topics(Connection(kafka.brokers, prefix)))
    return prefix


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


class Contestant:
    def __init__(self, kafka, prefix, command):
        self.kafka, self.prefix = kafka, prefix
        self._log = kafka.folder / f"{uuid.uuid4().hex}.log"
        with self._log.open("wb") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(list(map(str, command)), cwd=ROOT, env=environment(), text=True, **pipes)
        self._clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(self._clock))

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.process.kill()
        self.process.wait()
        if kind and (said := self._log.read_text(errors="replace")[-2000:]):
            print(f"{' '.join(self.process.args)} said:\n{said}", file=sys.stderr)

    def cpu_seconds(self):
        return time.clock_gettime(self._clock.value)

    @contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def turn(self, workload):
        workload, before = workload.again(), self.counts()
        began = self.feed(workload)
        after = self.settle(lambda counts: counts["events"] >= before["events"] + workload.events and not counts["lag"])
        turn = Turn(after["events"] - before["events"], after["trees"] - before["trees"], self.cpu_seconds() - began)
        if turn.events != workload.events:
            raise RuntimeError(f"{turn.events:,} events were counted, of {workload.events:,}")
        if workload.trees is not None and turn.trees != sum(workload.trees.values()):
            raise RuntimeError(f"{turn.trees:,} trees were found, of {sum(workload.trees.values()):,}")
        return turn

    def feed(self, workload):
        """Returns the CPU clock from just before the process could see any of it."""
        with self.stopped():
            self.fill(workload)
            return self.cpu_seconds()

    def fill(self, workload):
        fill(self.kafka.brokers, f"{self.prefix}.events", workload.records)

    def settle(self, done):
        """Asking costs the process CPU time, so it is asked only when it looks quiet, or after a long while."""
        began = asked = time.monotonic()
        counts, patience = None, 0
        while time.monotonic() < began + _TURN_SECONDS:
            self._check_alive()
            cpu = self.cpu_seconds()
            time.sleep(_LOOK_SECONDS)
            quiet, waited = self.cpu_seconds() - cpu < _QUIET_SHARE * _LOOK_SECONDS, time.monotonic() - asked
            if (quiet and waited >= patience) or waited > 15:
                if done(counts := self.counts()):
                    return counts
                asked, patience = time.monotonic(), 0.5
        raise TimeoutError(f"not done after {_TURN_SECONDS} s: {counts}")

    def counts(self):
        self._check_alive()
        print(file=self.process.stdin, flush=True)
        events, trees = map(int, self.process.stdout.readline().split())
        return Counter(events=events, trees=trees)

    def _check_alive(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the contestant exited with {self.process.returncode}")


class Service(Contestant):
    """`launchtree serve`. Its session and its patience with silent ranks are long, since it is stopped at times."""

    def __init__(self, kafka, prefix=None, *, only=None, embedded=False, native=True, hang_seconds=600):
        address, prefix = f"127.0.0.1:{free_port()}", None if embedded else prefix or new_topics(kafka)
        self.url = f"http://{address}"
        command = [sys.executable, "-m", *(["tests.benchmarks.one_stage", only] if only else ["launchtree"]), "serve"]
        command += ["--listen", address, "--hang-seconds", hang_seconds, "--native" if native else "--no-native"]
        if not embedded:
            command += ["--brokers", kafka.brokers, "--prefix", prefix, "--session-seconds", 120]
        super().__init__(kafka, prefix, command)

    def turn(self, workload):
        self.wait_ready()
        return super().turn(workload)

    def feed(self, workload):
        if self.prefix:
            return super().feed(workload)
        sink, began = HttpSink(self.url), self.cpu_seconds()
        sink.send([Posted(b"", record.value, record.events) for record in workload.records])
        sink.close()
        return began

    def wait_ready(self):
        def ready():
            self._check_alive()
            with suppress(OSError):
                return self.get("/readyz")

        wait_until(ready, 120)

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=60) as reply:
            return reply.read().decode()

    def samples(self):
        return [(name, labels, float(value)) for name, labels, value in _SAMPLE.findall(self.get("/metrics"))]

    def counts(self):
        counts = Counter()
        for name, labels, value in self.samples():
            if name.endswith("_total"):
                counts[name.removesuffix("_total")] += int(value)
            elif name == "backlog_bytes":
                counts["backlog"] += int(value)
            elif name == "consumer_lag_records":
                counts["lag"] += int(value)
                counts["partitions"] += '.events"' in labels
        return counts


class Plain(Contestant):
    def __init__(self, kafka):
        prefix = new_topics(kafka)
        super().__init__(kafka, prefix, [sys.executable, "-m", "tests.benchmarks.peers.plain", kafka.brokers, prefix])

    def fill(self, workload):
        fill(self.kafka.brokers, f"{self.prefix}.events", workload.records, one_event_each)


def quix_streams(kafka):
    return _stateful_peer(kafka, [peers_python(), "-m", "tests.benchmarks.peers.quix"])


def kafka_streams(kafka):
    options = ["-Xms1g", "-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return _stateful_peer(kafka, ["java", *options, "-cp", streams_class_path(), "Main"])


def _stateful_peer(kafka, command):
    prefix = new_topics(kafka)
    return Contestant(kafka, prefix, [*command, kafka.brokers, prefix, kafka.folder / prefix, CHECKPOINT_SECONDS])
