"""Faults under load against three real brokers of its own. docs/guarantees.md describes the method."""

import argparse
import logging
import random
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial

from tests.chaos.trial import WEIGHTS, drawn, run_trial
from tests.components.kafka import Brokers

KINDS = {fault.__name__: fault for fault in WEIGHTS}
parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--only", nargs="+", choices=KINDS, metavar="KIND", help="these, in this order")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--outage-seconds", type=float, default=50, help="the clients' longest timeout is 40 s")
options = parser.parse_args()
chosen = [KINDS[name] for name in options.only] if options.only else drawn(options.faults, random.Random(options.seed))
for client in ("aiokafka", "launchtree"):
    logging.getLogger(client).setLevel(logging.CRITICAL)

with (
    tempfile.TemporaryDirectory(prefix="launchtree-chaos-") as folder,
    Brokers(folder, 3) as kafka,
    tempfile.NamedTemporaryFile("w", prefix="launchtree-chaos-", suffix=".log", delete=False) as logs,
    redirect_stdout(logs),
):
    say = partial(print, file=sys.stderr)
    say(f"The replicas' logs will be in {logs.name}")
    outcome = run_trial(kafka, "chaos", chosen, seed=options.seed, outage_seconds=options.outage_seconds, say=say)
print(outcome)
sys.exit(any(outcome.wrong.values()))
