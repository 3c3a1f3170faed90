"""Reading a Kineto file, beside HolisticTraceAnalysis. Each reading has a process of its own."""

import gzip
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median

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
        _linearity(run, "import", (250, 1000), _repeated)
        _linearity(run, "a damaged import", (500,), _damaged)


def _linearity(run, subject, sizes, make):
    """The machine drifts during a long import, so the small file is loaded over and over beside it."""

    def cost(path):
        (seconds, before, peak), size = _load(sys.executable, "launchtree", path), path.stat().st_size / 1e6
        return size, seconds, peak, seconds / size, (peak - before) / size

    rows, small = [], make(run, run.scaled(60, 2))
    for wanted in sizes:
        path = make(run, run.scaled(wanted, 3))
        with ThreadPoolExecutor(1) as pool:
            loading, beside = pool.submit(cost, path), [cost(small)]
            while not loading.done():
                beside.append(cost(small))
        path.unlink()
        (size, seconds, peak, *costs), (small_size, _, _, *usual) = (
            loading.result(),
            map(mean, zip(*beside, strict=True)),
        )
        ratios = [large / small for large, small in zip(costs, usual, strict=True)]
        rows.append((f"{size:,.0f}", f"{seconds:.1f}", f"{peak:,.0f}", *(f"{ratio:.2f}" for ratio in ratios)))
    header = ["MB", "CPU seconds", "Peak MB", "Time per MB", "Memory per MB"]
    table(f"{subject.capitalize()} by size, over a file of {small_size:.0f} MB", header, rows)
    for what, ratio in zip(("time", "memory"), ratios, strict=True):
        what = f"{subject}'s {what} per MB, at {size:,.0f} MB over {small_size:.0f} MB"
        run.target(what, f"{ratio:.2f}", "linear: ≤ 1.25", ratio <= 1.25)


def _load(python, tool, path):
    done = subprocess.run([python, "-m", "tests.benchmarks.loading", tool, path], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{tool} could not load {path}:\n{done.stderr.decode()[-2000:]}")
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def _damaged(run, megabytes):
    """With a bare value in every kernel, and raw quotes and a backslash in the name of every ATen operator."""

    def misprint(data):
        data = data.replace(b'"blocks per SM":', b'"occupancy":inf,"blocks per SM":')
        return data.replace(b'"name":"aten::', b'"name":"\\x "aten"::')

    return _repeated(run, megabytes, misprint)


def _repeated(run, megabytes, printed=bytes):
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
            file.write(b"," + printed(msgspec.json.encode(events)[1:-1]))
            for event in events:
                event["ts"] = round(event["ts"] + span, 3)
                for holder, key in ((event, "id"), *((event.get("args", {}), key) for key in _IDS)):
                    if holder.get(key, -1) >= 0:
                        holder[key] += 100_000
                if event["name"].startswith("ProfilerStep#"):
                    event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + steps}"
        file.write(b"]}")
    return path
