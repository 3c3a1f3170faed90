"""How many small events per CPU second msgspec alone decodes right now. Machines drift, so targets are shares of it."""

import subprocess
import sys
import time
from statistics import median

import msgspec

from tests.benchmarks.workloads import ROOT

REFERENCE = ROOT.parent / "shared/tools/yardstick.py"
"""A copy of the measurement that is kept outside the project. It takes precedence."""

_FIELDS = ("thread time_ns device stream task name", "thread begin_ns end_ns name")
_INSTANT, _SPAN = (
    msgspec.defstruct(f"Kind{tag}", [(name, int) for name in names.split()], array_like=True, gc=False, tag=tag)
    for tag, names in enumerate(_FIELDS)
)


def yardstick():
    if REFERENCE.exists():
        return int(subprocess.run([sys.executable, REFERENCE], capture_output=True, check=True).stdout)
    return own_yardstick()


def own_yardstick():
    events = []
    for at in range(0, 1000, 2):
        events += [_SPAN(7, 3000 * at, 3000 * at + 900, 6), _INSTANT(7, 3000 * (at + 1), 0, 3, at + 1, 5)]
    data, decode, seconds = msgspec.msgpack.encode(events), msgspec.msgpack.Decoder(list[_INSTANT | _SPAN]).decode, []
    for _ in range(5):
        began = time.process_time()
        for _ in range(1000):
            decode(data)
        seconds.append(time.process_time() - began)
    return 1000 * len(events) / median(seconds)
