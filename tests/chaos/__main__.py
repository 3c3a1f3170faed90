"""Faults under load against a real Kafka of its own. docs/guarantees.md describes the method."""

import argparse
import logging
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial

from tests.chaos.trial import run_trial
from tests.components.kafka import Kafka

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--faults", type=int, default=50)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--outage-seconds", type=float, default=50, help="the clients' longest timeout is 40 s")
chosen = parser.parse_args()
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

with (
    tempfile.TemporaryDirectory(prefix="launchtree-chaos-") as folder,
    Kafka(folder) as kafka,
    tempfile.NamedTemporaryFile("w", prefix="launchtree-chaos-", suffix=".log", delete=False) as logs,
    redirect_stdout(logs),
):
    say = partial(print, file=sys.stderr)
    say(f"The replicas' logs will be in {logs.name}")
    outcome = run_trial(kafka, "chaos", **vars(chosen), say=say)
print(outcome)
sys.exit(any(outcome.wrong.values()))
