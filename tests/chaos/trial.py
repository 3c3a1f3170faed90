"""Faults under load, and then a comparison with an undisturbed run over the same frames."""

import json
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import msgspec

from tests.chaos import abuses, faults
from tests.chaos.cluster import Cluster
from tests.chaos.load import Load
from tests.chaos.undisturbed import Undisturbed
from tests.components import wait_until
from tests.release.released import lost

WEIGHTS = {
    faults.kill: 30,
    faults.pause: 20,
    faults.scale: 40,
    faults.backlog: 2,
    faults.other_thresholds: 2,
    faults.broker_restart: 6,
    faults.broker_kill: 6,
    faults.outage: 1,
    faults.outage_then_lag: 1,
    abuses.sweep: 2,
    abuses.crowd: 2,
    abuses.idle_connections: 2,
    abuses.large_frames: 2,
    abuses.large_batches: 3,
    abuses.overload: 2,
    abuses.batch_past_the_limit: 3,
    abuses.default_record_limit: 2,
    abuses.add_partition: 1,
    abuses.recreate_events: 2,
    abuses.delete_topic: 1,
    abuses.retention: 1,
}


def drawn(count, rng):
    """The upgrade first. Then each kind once, if there is room, and the rest by weight."""
    others = [*WEIGHTS, *rng.choices(list(WEIGHTS), WEIGHTS.values(), k=count)][: count - 1]
    return [faults.rolling_upgrade, *rng.sample(others, len(others))]


@dataclass
class Outcome:
    frames: int
    trees: int
    repeats: int
    findings: Counter
    peak_mebibytes: int
    recoveries: dict
    wrong: dict
    """Of each thing that must not happen, the cases."""

    def __str__(self):
        lines = [f"{self.frames:,} frames, {self.trees:,} distinct trees, {self.repeats:,} repeats"]
        lines.append(f"findings expected: {dict(self.findings)}; largest replica: {self.peak_mebibytes} MiB")
        for what, cases in self.wrong.items():
            lines += [f"{what}: {len(cases)}", *(f"  {case}" for case in cases[:40])]
        lines.append(f"{'recovery from':<22}{'times':>6}{'median':>9}{'longest':>9}")
        for kind, seconds in sorted(self.recoveries.items()):
            lines.append(f"{kind:<22}{len(seconds):>6}{median(seconds):>7.1f} s{max(seconds):>7.1f} s")
        return "\n".join(lines)


def run_trial(kafka, prefix, chosen, *, seed, outage_seconds, say=print):
    """`kafka` has not been started."""
    rng, load = random.Random(seed), Load(kafka.brokers, prefix, seed)
    with Cluster(kafka, prefix, load, rng, outage_seconds) as cluster:
        cluster.callback(load.close)
        faults.start_with_a_broker_down(cluster) if len(kafka.nodes) > 1 else kafka.start()
        if faults.rolling_upgrade in chosen:
            faults.start_released(cluster)
        while len(cluster.replicas) < 2:
            cluster.start_replica()
        wait_until(cluster.is_settled, 90)
        load.start()
        wait_until(lambda: min(load.replayed_ns))
        of_release = set()
        for number, fault in enumerate(chosen):
            time.sleep(rng.random())  # anywhere between two checkpoints
            say(f"{time.strftime('%X')} fault {number + 1} of {len(chosen)}: {fault.__name__}")
            fault(cluster)
            if fault is faults.rolling_upgrade:
                of_release = {job for job, _ in list(load.trees)}
        load.ending.set()
        assert load.ended.wait(120)
        return _compare(cluster, Undisturbed(load.sent), of_release)


def _compare(cluster, undisturbed, of_release):
    """The jobs `of_release` were begun by it. Its trees have fewer fields, and its findings may have other ids."""
    load = cluster.load

    def expected_trees():
        undisturbed.run_until(time.time_ns())
        return {key: tree for key, tree in undisturbed.trees.items() if key[0] not in cluster.unpublishable}

    def verdicts(findings):
        """Of each id, the record that wins."""
        last = {each["id"]: each for each in sorted(findings, key=lambda each: each["resolution"] is not None)}
        return Counter(
            (f["job"], f["kind"], f["cause"], *f["ranks"], f["resolution"], None if f["job"] in of_release else id)
            for id, f in last.items()
        )

    def expected_findings():
        undisturbed.run_until(time.time_ns())
        return verdicts(msgspec.to_builtins(list(undisturbed.findings.values())))

    def mismatches():
        expected, published = expected_findings(), verdicts(load.findings)
        return expected - published, published - expected

    def differs(key, copy):
        tree = undisturbed.trees.get(key, copy)
        return copy != tree and (key[0] not in of_release or lost(_nested(json.loads(copy)), _nested(json.loads(tree))))

    with suppress(TimeoutError):
        wait_until(lambda: cluster.is_settled() and not cluster.total("cache_entries"), 60)
        wait_until(lambda: len(load.trees) >= len(expected_trees()))
        wait_until(lambda: not any(mismatches()))
    trees, found, findings, (missing, too_many) = expected_trees(), dict(load.trees), expected_findings(), mismatches()
    wrong = {
        "trees missing": sorted(trees.keys() - found.keys()),
        "trees too many": sorted(found.keys() - trees.keys()),
        "copies that differ": [key for key, copies in found.items() for copy in copies if differs(key, copy)],
        "findings missing": [(*each, _delay(load, each[0])) for each in missing],
        "findings too many": [(*each, _delay(load, each[0])) for each in too_many],
        "state left over": [
            s for each in cluster.replicas for s in each.samples("launchtree_cache_entries") if s.value
        ],
        "unreadable checkpoints": [each.log for each in cluster.replicas if "in the checkpoint of" in each.log],
    }
    kinds = Counter(kind for _, kind, *_ in findings.elements())
    repeats = load.copies - len(found)
    return Outcome(len(load.sent), len(found), repeats, kinds, cluster.peak_mebibytes, cluster.recoveries, wrong)


def _nested(value):
    """With its lists as dicts."""
    if isinstance(value, list):
        return {"length": len(value), **_nested(dict(enumerate(value)))}
    return {key: _nested(each) for key, each in value.items()} if isinstance(value, dict) else value


def _delay(load, job):
    due_ns, delay_ns = max(load.delayed[job], key=lambda pair: pair[1], default=(0, 0))
    when = time.strftime("%X", time.localtime(due_ns / 1e9))
    return f"its frames came up to {delay_ns / 1e9:.0f} s late, at {when}" if delay_ns else "its frames came on time"
