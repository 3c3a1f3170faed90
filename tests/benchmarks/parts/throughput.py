"""Events per CPU second of launchtree and its peers, which take turns on the same frames."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from statistics import mean, median

from tests.benchmarks.contestants import Plain, Service, kafka_streams, quix_streams
from tests.benchmarks.results import table
from tests.benchmarks.workloads import real_traces, simulated
from tests.benchmarks.yardstick import yardstick

CONTESTANTS = {
    "deployed": ("launchtree as deployed", Service),
    "embedded": ("launchtree, embedded", partial(Service, embedded=True)),
    "stage1": ("stage 1 alone", partial(Service, only="events")),
    "python": ("stage 1 alone, in Python", partial(Service, only="events", native=False)),
    "quix": ("Quix Streams", quix_streams),
    "streams": ("Kafka Streams", kafka_streams),
    "plain": ("the plain design", Plain),
}
_REAL_EVENTS = 4_000_000
"""A turn then takes about as long as one of the simulator, and as the time between two checkpoints or scrapes."""
_JVM_WARM_UPS = 6
_PLAIN_SHARE = 7
"""The plain design gets every seventh source, or it would take most of the run."""


def job_of_1024(run):
    return simulated(run.ranks(1024), max(8, run.scaled(8)), trees=True)


def _attached_job(run):
    return simulated(run.ranks(1024), max(8, run.scaled(8)), trees=True, attached=True)


def measure(run):
    workloads = {
        f"simulator, {run.ranks(1024):,} ranks": job_of_1024(run),
        f"as attach() sends it, {run.ranks(1024):,} ranks": _attached_job(run),
        "real traces": real_traces(run.scaled(_REAL_EVENTS)),
    }
    with ExitStack() as stack:
        chosen = [key for key in CONTESTANTS if key not in run.without]
        contestants = {key: stack.enter_context(CONTESTANTS[key][1](run.kafka)) for key in chosen}
        for name, workload in workloads.items():
            rates = _compare(run, name, workload, contestants)
            run.deployed_rate = run.deployed_rate or rates.get("deployed")


def _compare(run, name, workload, contestants):
    part = workload.every(_PLAIN_SHARE)
    for key, contestant in contestants.items():
        for warm_up in [workload] * _JVM_WARM_UPS if key == "streams" else [part]:
            contestant.turn(warm_up)
    turns, shares, yardsticks = defaultdict(list), defaultdict(list), []
    for _ in range(run.rounds):
        yardsticks.append(yardstick())
        for key, contestant in contestants.items():
            turns[key].append(turn := contestant.turn(part if key == "plain" else workload))
            yardsticks.append(yardstick())
            shares[key].append(turn.rate / mean(yardsticks[-2:]))

    rates = {key: median(turn.rate for turn in taken) for key, taken in turns.items()}
    rows = [
        (
            CONTESTANTS[key][0],
            f"{rates[key]:,.0f}",
            ", ".join(f"{turn.rate / 1e3:,.0f}" for turn in taken),
            f"{median(shares[key]):.3f}",
            f"{taken[0].events:,}",
            f"{taken[0].trees:,}",
        )
        for key, taken in turns.items()
    ]
    spread = f"{min(yardsticks) / 1e3:,.0f} to {max(yardsticks) / 1e3:,.0f}"
    rows.append(("the yardstick", f"{median(yardsticks):,.0f}", spread, 1, "", ""))
    header = ["Contestant", "Events per CPU second", "Each turn, in thousands", "Of the yardstick", "Events", "Trees"]
    table(f"Throughput: {name}; {workload.events / len(workload.records):.0f} events per frame", header, rows)

    for key in ("deployed", "embedded"):
        if key in rates:
            share, least = median(shares[key]), 0.35 if name == "real traces" else 0.08
            run.target(f"{CONTESTANTS[key][0]} ({name})", f"{share:.3f} of the yardstick", f"≥ {least}", share >= least)
    for key, least in (("quix", 2.5), ("streams", 1), ("plain", 5)):
        if key in rates and "stage1" in rates:
            ratio, what = rates["stage1"] / rates[key], f"stage 1 alone over {CONTESTANTS[key][0]} ({name})"
            run.target(what, f"{ratio:.2f}", f"≥ {least}", ratio >= least)
    return rates
