"""`make fuzz`: seeded inputs for the decoders, the importers and the engine. TARGET:SEED runs that one input again."""

import argparse
import random
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.fuzz.targets import TARGETS

MEMORY_BYTES = 2**30
CPU_SECONDS = 20
"""For one input. Most take milliseconds."""


class Hang(BaseException):
    pass


def _interrupt(*_):
    raise Hang


def attempt(target, seed):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return target(random.Random(f"{target.__name__}:{seed}"), Path(folder))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run(target, seeds):
    """Prints the outcomes, and the first seed of each distinct failure. Returns how many failed."""
    outcomes, places = Counter(), set()
    for seed in seeds:
        try:
            outcomes[attempt(target, seed)] += 1
        except (Exception, Hang) as error:
            outcomes["failed"] += 1
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (place := f"{Path(last.filename).name}:{last.lineno}") not in places:
                places.add(place)
                print(f"FAILED {target.__name__}:{seed} at {place}: {error!r:.200}", flush=True)
    print(f"{target.__name__}:", ", ".join(f"{n:,} {name}" for name, n in sorted(outcomes.items())), flush=True)
    return outcomes["failed"]


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="TARGET[:SEED]")
    parser.add_argument("--inputs", type=int, default=100_000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, _interrupt)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    targets, first, failed = {target.__name__: target for target in TARGETS}, arguments.first_seed, 0
    for name, _, seed in (each.partition(":") for each in arguments.only or targets):
        if name not in targets:
            parser.error(f"the targets are {', '.join(targets)}")
        if seed:
            print(attempt(targets[name], int(seed)))
        else:
            failed += run(targets[name], range(first, first + arguments.inputs * TARGETS[targets[name]] // 100))
    sys.exit(f"{failed:,} inputs failed" if failed else 0)


if __name__ == "__main__":
    main()
