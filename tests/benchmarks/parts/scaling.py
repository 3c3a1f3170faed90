"""What a larger job costs: per event, in memory, at a scrape, in stage 2, and over two replicas."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from launchtree.broker._topics import DEFAULT_PARTITIONS
from tests.benchmarks.contestants import Service, peak_megabytes
from tests.benchmarks.filling import pace
from tests.benchmarks.parts.throughput import job_of_1024
from tests.benchmarks.results import table
from tests.benchmarks.workloads import simulated
from tests.components import wait_until

_STEPS = {10: (40, 1), 100: (100, 4), 1000: (128, 9)}
"""By events per frame: the steps at 64 ranks, and at 16,384. A rank has about 125 events in a step."""
_FILLING_STEPS = 40
"""By then every thread's tail of compute tasks is full."""


def growth(run):
    rows, large = [], run.ranks(16_384)
    for size, (many, few) in _STEPS.items():
        costs = []
        for ranks, steps in ((64, run.scaled(many, few)), (large, max(few, run.scaled(few)))):
            workload = simulated(ranks, steps, frame_events=size, ended=False)
            with Service(run.kafka) as service:
                service.turn(_warm_up())
                costs.append(1e6 / service.turn(workload).rate)
        ratio = costs[1] / costs[0]
        rows.append((f"{size:,}", f"{costs[0]:.2f}", f"{costs[1]:.2f}", f"{ratio:.2f}"))
        run.target(f"cost at {large:,} ranks over 64, frames of {size:,}", f"{ratio:.2f}", "≤ 1.5", ratio <= 1.5)
    table("Growth: CPU µs per event, as deployed", ["Events per frame", "64 ranks", f"{large:,} ranks", "Ratio"], rows)


def real_time(run):
    """A service that keeps up gets its frames a few at a time, which a backlog does not show."""
    workload, rows = job_of_1024(run), []
    with Service(run.kafka) as service:
        service.turn(workload.every(7))
        backlog = service.turn(workload).rate
        for load in (0.1, 0.5):
            events, began = service.counts()["events"], service.cpu_seconds()
            pace(
                run.kafka.brokers,
                f"{service.prefix}.events",
                workload.again().records,
                load * backlog,
                run.scaled(20, 2),
            )
            events = service.settle(lambda counts: not counts["lag"])["events"] - events
            cost = (service.cpu_seconds() - began) / events
            rows.append((f"{load:.0%}", f"{load * backlog:,.0f}", f"{cost * 1e6:.1f}", f"{cost * backlog:.2f}"))
    table("Keeping up", ["Load", "Events per second", "CPU µs per event", "Over the cost on a backlog"], rows)


def memory_and_scrape(run):
    ranks = run.ranks(4096)
    workload = simulated(ranks, max(_FILLING_STEPS, run.scaled(_FILLING_STEPS)), ended=False)
    with Service(run.kafka) as service:
        service.turn(workload)
        scrapes = [_scrape(service) for _ in range(run.rounds)]
        service.settle(lambda counts: counts["checkpoints"] >= 2 * DEFAULT_PARTITIONS)
        megabytes, size = peak_megabytes(service.process.pid), len(service.get("/metrics"))
    seconds, held = (median(column) for column in zip(*scrapes, strict=True))
    row = (f"{megabytes:.0f} MB", f"{size / 1e3:.0f} kB", f"{seconds:.3f} s", f"{held * 1e3:.0f} ms")
    table(f"A running job of {ranks:,} ranks", ["Peak memory", "Size of a scrape", "It takes", "It holds up"], [row])
    run.target(f"memory at {ranks:,} ranks", row[0], "≤ 500 MB", megabytes <= 500)
    run.target(f"a scrape at {ranks:,} ranks", row[2], "< 1 s", seconds < 1)
    run.target("a scrape holds up consumption", row[3], "< 100 ms", held < 0.1)


def _scrape(service):
    """How long it takes, and the longest that the event loop, which also consumes, left /healthz waiting meanwhile."""

    def timed(path):
        began = time.perf_counter()
        service.get(path)
        return time.perf_counter() - began

    with ThreadPoolExecutor(1) as pool:
        scraping, waits = pool.submit(timed, "/metrics"), [timed("/healthz")]
        while not scraping.done():
            time.sleep(0.002)
            waits.append(timed("/healthz"))
    return scraping.result(), max(waits)


def replicas(run):
    workload = job_of_1024(run).again()
    with Service(run.kafka) as one, Service(run.kafka, one.prefix) as other:
        both = (one, other)
        for service in both:
            service.wait_ready()
        wait_until(lambda: all(service.counts()["partitions"] == DEFAULT_PARTITIONS // 2 for service in both), 120)
        with one.stopped(), other.stopped():
            one.fill(workload)
            began = [service.cpu_seconds() for service in both]
        one.settle(lambda counts: counts["events"] + other.counts()["events"] >= workload.events)
        counts = [service.settle(lambda counts: not counts["lag"]) for service in both]
        seconds = [service.cpu_seconds() - since for service, since in zip(both, began, strict=True)]
    rows = [
        (number, f"{c['events']:,}", f"{c['trees']:,}", f"{c['matched_collectives']:,}", f"{cpu:.2f}")
        for number, c, cpu in zip((1, 2), counts, seconds, strict=True)
    ]
    table("Two replicas, one job", ["Replica", "Events", "Trees", "Matched by stage 2", "CPU seconds"], rows)
    share = min(c["events"] for c in counts) / workload.events
    whole = sum(c["trees"] for c in counts) == sum(workload.trees.values())
    run.target("the lesser share of two replicas", f"{share:.0%}", "≥ 40%, and all trees", share >= 0.4 and whole)


def _warm_up():
    return simulated(64, 4)
