"""Measures launchtree against its targets, and prints Markdown. docs/performance.md has the method."""

import argparse
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack

from launchtree.core._native import WHY_MISSING
from tests.benchmarks.parts import freshness, importing, largest, publishing, scaling, throughput, views
from tests.benchmarks.results import Run, table
from tests.benchmarks.yardstick import yardstick
from tests.components.kafka import Kafka

PARTS = {
    "throughput": throughput.measure,
    "growth": scaling.growth,
    "real-time": scaling.real_time,
    "memory": scaling.memory_and_scrape,
    "stage2": largest.measure,
    "replicas": scaling.replicas,
    "freshness": freshness.measure,
    "views": views.measure,
    "publisher": publishing.measure,
    "import": importing.measure,
}


def main():
    parser = argparse.ArgumentParser(prog="make benchmark", description=__doc__)
    parser.add_argument("--only", nargs="+", action="extend", choices=PARTS, help="run these parts only")
    parser.add_argument("--without", nargs="+", default=[], choices=throughput.CONTESTANTS, help="skip contestants")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns a median is taken of")
    parser.add_argument("--scale", type=float, default=1, help="above 1, longer workloads; below 1, smaller jobs")
    parser.add_argument("--large", action="store_true", help="also import files of up to 1 GB")
    options = parser.parse_args()
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds and --scale must be above 0")
    if sys.platform != "linux":
        parser.error("it reads other processes' CPU clocks and memory, which needs Linux")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parts, failed = options.only or list(PARTS), []
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores", end=", ")
    print(f"stage 1 in Python, since {WHY_MISSING}" if WHY_MISSING else "native stage 1", end=", ")
    print(f"load average {os.getloadavg()[0]:.1f}; --rounds {options.rounds} --scale {options.scale:g}", flush=True)
    with tempfile.TemporaryDirectory(prefix="launchtree-benchmark-") as folder, ExitStack() as stack:
        run = Run(Kafka(folder), options.rounds, options.scale, options.large, options.without)
        if parts != ["import"]:
            stack.enter_context(run.kafka)
        for part in parts:
            began, before = time.monotonic(), yardstick()
            try:
                PARTS[part](run)
            except Exception:
                traceback.print_exc()
                failed.append(part)
                run.target(part, "could not be measured", holds=False)
            took = f"`{part}` took {time.monotonic() - began:.0f} s"
            print(f"\n{took}. The yardstick was {before:,.0f} before it and {yardstick():,.0f} after.", flush=True)
    table("Targets", ["What", "Measured", "Target", "Holds"], run.targets)
    return f"could not measure: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
