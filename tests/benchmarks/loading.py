"""Loads one Kineto file and prints the CPU seconds, and the peak MB before and after. Arguments: TOOL FILE."""

import re
import sys
import time
from pathlib import Path


def _peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _launchtree():
    from launchtree.importers._paths import read_paths

    return lambda path: sum(len(frame.events) for frame in read_paths([path]))


def _hta():
    from hta.common.trace import Trace

    def load(path):
        trace = Trace(trace_files={0: str(path)}, trace_dir=str(path.parent))
        trace.load_traces(use_multiprocessing=False, use_memory_profiling=False)
        return len(trace.get_trace(0))

    return load


if __name__ == "__main__":
    load = {"launchtree": _launchtree, "hta": _hta}[sys.argv[1]]()
    before, began = _peak_megabytes(), time.process_time()
    if not load(Path(sys.argv[2])):
        sys.exit("nothing was loaded")
    print(time.process_time() - began, before, _peak_megabytes())
