"""Faults under load, and then a comparison with an undisturbed run over the same frames."""

import json
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import msgspec

from tests.chaos.faults import Cluster
from tests.chaos.load import Load
from tests.components import wait_until
from tests.running import run_frames

EACH_ONCE = ("kill", "scale_up", "pause", "scale_down", "broker_restart", "broker_outage")


@dataclass
class Outcome:
    frames: int
    trees: int
    repeats: int
    recoveries: dict
    wrong: dict
    """Counts of what must not happen."""

    def __str__(self):
        lines = [f"{self.frames:,} frames, {self.trees:,} distinct trees, {self.repeats:,} repeats"]
        lines += [f"{what}: {count}" for what, count in self.wrong.items()]
        lines.append(f"{'recovery from':<16}{'times':>6}{'median':>9}{'longest':>9}")
        for kind, seconds in self.recoveries.items():
            lines.append(f"{kind:<16}{len(seconds):>6}{median(seconds):>7.1f} s{max(seconds):>7.1f} s")
        return "\n".join(lines)


def run_trial(kafka, prefix, *, faults, seed, outage_seconds, say=print):
    rng, load = random.Random(seed), Load(kafka.brokers, prefix, seed)
    with Cluster(kafka, prefix, load, rng, outage_seconds) as cluster:
        cluster.callback(load.close)
        cluster.start_replica()
        cluster.start_replica()
        wait_until(cluster.is_settled, 90)
        load.start()
        wait_until(lambda: min(load.replayed_ns))
        for number in range(faults):
            scale = "scale_up" if len(cluster.replicas) < 3 else "scale_down"
            drawn = rng.choices(["kill", "pause", scale, "broker_restart"], [4, 3, 5, 1])[0]
            fault = EACH_ONCE[number] if number < len(EACH_ONCE) else drawn
            time.sleep(rng.random())  # anywhere between two checkpoints
            say(f"{time.strftime('%X')} fault {number + 1} of {faults}: {fault}")
            getattr(cluster, fault)()
        load.ending.set()
        assert load.ended.wait(90)
        expected = {tree.id: json.loads(msgspec.json.encode(tree)) for tree in run_frames(load.frames)[1]}

        def total(name, **labels):
            return sum(replica.total(f"launchtree_{name}", **labels) for replica in cluster.replicas)

        with suppress(TimeoutError):
            wait_until(lambda: len(load.trees) >= len(expected))
            wait_until(lambda: cluster.is_settled() and not total("cache_entries") + total("consumer_lag_records"))
        found = dict(load.trees)
        served = [finding for replica in cluster.replicas for finding in replica.findings()]
        wrong = {
            "trees missing": len(expected.keys() - found.keys()),
            "trees too many": len(found.keys() - expected.keys()),
            "copies that differ": sum(copy != expected.get(id, copy) for id in found for copy in found[id]),
            "findings": len({finding["id"] for finding in load.findings + served}),
            "state left over": int(total("cache_entries")),
            "unreadable checkpoints": int(total("dropped_total", reason="unreadable_checkpoint")),
        }
        repeats = sum(map(len, found.values())) - len(found)
        return Outcome(len(load.frames), len(found), repeats, cluster.recoveries, wrong)
