"""How long each view takes over HTTP: with a thousand jobs, with a very large one, and with a full history."""

import asyncio
import json
import time
from statistics import median

import msgspec
from aiokafka import AIOKafkaProducer
from msgspec.structs import replace

from launchtree.broker._connection import Connection
from launchtree.simulation._faults import parse_fault
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.stream._past import past_cluster
from launchtree.wire._encoding import encode_compact
from launchtree.wire._history import Resolved, key_of
from tests.benchmarks.contestants import Service, peak_megabytes
from tests.benchmarks.results import table
from tests.benchmarks.workloads import Record, Workload
from tests.components import wait_until

_FAULTS = (["input:1"], ["signal:2:restart=5"], ["mismatch:3:start=4"], *[[]] * 7)
_NODES = 500
_TARGET_SECONDS = 0.3


def measure(run):
    jobs, ranks, columns = run.scaled(1000, 10), run.ranks(4096), {}
    with Service(run.kafka) as service:
        service.turn(_many(jobs))
        wait_until(lambda: len(json.loads(service.get("/v1/overview"))) == jobs, 120)
        columns[f"{jobs:,} jobs"] = _timed(run, service, "job-0", "job-1")
        records = list(asyncio.run(past_cluster(Connection(run.kafka.brokers, service.prefix), None, 0)).kept.values())
    with Service(run.kafka) as service:
        large = Scenario(ranks, 10, (parse_fault("device:5"),), job="large")
        service.turn(_workload(frame for frame in simulate(large) if frame.ended is None))
        columns[f"{ranks:,} ranks"] = _timed(run, service, "large", "large")
    targets = list(columns)
    with Service(run.kafka) as service:
        service.wait_ready()
        began, copies = time.monotonic(), run.scaled(25)
        asyncio.run(_copy(run.kafka.brokers, f"{service.prefix}.history", records, copies))
        service.settle(lambda _: service.get(f"/v1/jobs?job=job-1.{copies - 1}") != "[]")
        seconds, held = time.monotonic() - began, len(json.loads(service.get("/v1/overview")))
        columns[f"{held:,} jobs in the history"] = _timed(run, service, f"job-0.{copies - 1}", f"job-1.{copies - 1}")
        megabytes = peak_megabytes(service.process.pid)
    cells = {
        name: [f"{1e3 * each[name][0]:.0f} / {1e3 * each[name][1]:.0f}" for each in columns.values()]
        for name in columns[targets[0]]
    }
    table("A view over HTTP, median / longest in ms", ["View", *columns], [(name, *row) for name, row in cells.items()])
    print(f"\nThe history of {copies * jobs:,} jobs was read in {seconds:.0f} s. The replica took {megabytes:.0f} MB.")
    for name in targets:
        longest = max(longest for _, longest in columns[name].values())
        run.target(f"the slowest view with {name}", f"{1e3 * longest:.0f} ms", "< 300 ms", longest < _TARGET_SECONDS)


def _workload(frames):
    return Workload([Record(frame.source, encode_compact(frame), len(frame.events)) for frame in frames])


def _many(jobs):
    """Three in ten have a finding, and half never end."""
    kinds = [list(simulate(Scenario(4, 10, tuple(map(parse_fault, faults)), tail_seconds=12))) for faults in _FAULTS]
    return _workload(
        replace(frame, job=f"job-{n}", source=f"{n}/{frame.source}", node=f"node-{(n + frame.rank // 2) % _NODES}")
        for n in range(jobs)
        for frame in kinds[n % len(kinds)]
        if frame.ended is None or n % 20 < 10
    )


async def _copy(brokers, topic, kept, copies):
    """The same history under further names."""
    records = [each.record() for each in kept]
    async with AIOKafkaProducer(bootstrap_servers=brokers, compression_type="zstd", max_batch_size=2**19) as producer:
        for copy in range(copies):
            for at, record in enumerate(records):
                record = replace(record, job=f"{record.job}.{copy}")
                if isinstance(record, Resolved):
                    record.finding = replace(record.finding, job=record.job, id=f"{record.finding.id}.{copy}")
                key, value = map(msgspec.json.encode, (key_of(record), record))
                await producer.send(topic, value, key, partition=at % 12)


def _timed(run, service, job, other):
    finding = wait_until(lambda: json.loads(service.get(f"/v1/job?job={job}"))["findings"], 120)[0]
    pages = {
        "jobs": ("", "overview"),
        "jobs, searched and sorted": ("q=node-&sort=-step", "overview"),
        "a job": (f"job={job}", "job"),
        "a finding": (f"finding={finding['id']}", f"findings/{finding['id']}"),
        "nodes": ("view=nodes", "nodes"),
        "a node": (f"node={finding['nodes'][0]}", "node"),
        "a comparison": (f"view=compare&a={job}&b={other}", "comparison"),
    }
    times = {}
    for name, (query, route) in pages.items():
        for label, path in ((name, f"/?{query}"), (f"{name}, as JSON", f"/v1/{route}?{query}")):
            seconds = []
            for _ in range(2 * run.rounds):
                began = time.perf_counter()
                assert 'id="empty"' not in service.get(path)
                seconds.append(time.perf_counter() - began)
            times[label] = median(seconds), max(seconds)
    return times
