"""Reading a Kineto file, beside HolisticTraceAnalysis. Each reading has a process of its own."""

import gzip
import subprocess
import sys
from statistics import median

import msgspec

from tests.benchmarks.installing import peers_python
from tests.benchmarks.results import table
from tests.benchmarks.workloads import RECORDED, ROOT, THIRD_PARTY

_SEED = RECORDED / "nccl-fsdp-slow-host-rank3/rank0.pt.trace.json.gz"
_IDS = ("External id", "correlation", "Ev Idx", "Seq", "Sequence number")


def measure(run):
    files = {"a recorded trace, repeated": _repeated(run, run.scaled(15, 2))}
    for packed in THIRD_PARTY.glob("kineto/a100-2rank/*.gz"):
        files["an A100 trace"] = path = run.kafka.folder / "a100.json"
        path.write_bytes(gzip.decompress(packed.read_bytes()))
    tools, rows = {"launchtree": sys.executable, "hta": peers_python()}, []
    for name, path in files.items():
        turns = [[_load(python, tool, path) for tool, python in tools.items()] for _ in range(run.rounds)]
        ours, theirs = ([median(c) for c in zip(*taken, strict=True)] for taken in zip(*turns, strict=True))
        for tool, (seconds, before, peak) in (("launchtree", ours), ("HolisticTraceAnalysis", theirs)):
            size = f"{path.stat().st_size / 1e6:.0f}"
            rows.append((name, size, tool, f"{seconds:.2f}", f"{peak:.0f}", f"{peak - before:.0f}"))
        speed, memory = theirs[0] / ours[0], (ours[2] - ours[1]) / (theirs[2] - theirs[1])
        run.target(f"import's speed over HolisticTraceAnalysis ({name})", f"{speed:.1f}", "≥ 4", speed >= 4)
        run.target(f"import's added memory over its ({name})", f"{memory:.2f}", "≤ 1", memory <= 1)
    table("Import", ["File", "MB", "Tool", "CPU seconds", "Peak MB", "MB added by loading"], rows)
    if run.large:
        _linearity(run)


def _linearity(run):
    rows, costs = [], []
    for wanted in (60, 250, 1000):
        path = _repeated(run, run.scaled(wanted, 2))
        (seconds, before, peak), size = _load(sys.executable, "launchtree", path), path.stat().st_size / 1e6
        path.unlink()
        costs.append((seconds / size * 1e3, (peak - before) / size))
        rows.append((f"{size:,.0f}", f"{seconds:.1f}", f"{peak:,.0f}", *(f"{cost:.2f}" for cost in costs[-1])))
    table("Import by size", ["MB", "CPU seconds", "Peak MB", "ms per MB", "MB added per MB"], rows)
    for what, small, large in zip(("time", "memory"), costs[0], costs[-1], strict=True):
        what = f"import's {what} per MB, at {rows[-1][0]} MB over {rows[0][0]} MB"
        run.target(what, f"{large / small:.2f}", "linear: ≤ 1.25", large <= 1.25 * small)


def _load(python, tool, path):
    done = subprocess.run([python, "-m", "tests.benchmarks.loading", tool, path], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{tool} could not load {path}:\n{done.stderr.decode()[-2000:]}")
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def _repeated(run, megabytes):
    """One recorded trace over and over, with times, ids and step numbers that go on."""
    trace = msgspec.json.decode(gzip.decompress(_SEED.read_bytes()))
    events = trace.pop("traceEvents")
    once = [event for event in events if event["ph"] in "Mi" or event.get("cat") == "Trace"]
    events = [event for event in events if event["ph"] not in "Mi" and event.get("cat") != "Trace"]
    span = max(event["ts"] + event.get("dur", 0) for event in events) - min(event["ts"] for event in events) + 1000
    steps = len({event["name"] for event in events if event["name"].startswith("ProfilerStep#")})
    path = run.kafka.folder / f"repeated-{megabytes}.json"
    with path.open("wb") as file:
        file.write(msgspec.json.encode({**trace, "traceEvents": once})[:-2])
        while file.tell() < megabytes * 1e6:
            file.write(b"," + msgspec.json.encode(events)[1:-1])
            for event in events:
                event["ts"] = round(event["ts"] + span, 3)
                for holder, key in ((event, "id"), *((event.get("args", {}), key) for key in _IDS)):
                    if holder.get(key, -1) >= 0:
                        holder[key] += 100_000
                if event["name"].startswith("ProfilerStep#"):
                    event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + steps}"
        file.write(b"]}")
    return path
