"""Stage 2 on one very large job, in real time: what it costs, and whether it still names the culprits."""

import json
import time
from itertools import chain, groupby
from statistics import median
from typing import NamedTuple
from zlib import crc32

import cramjam
import msgspec
from msgspec import Struct

from launchtree.broker._topics import DEFAULT_PARTITIONS
from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.simulation._faults import Fault
from launchtree.simulation._job import EPOCH_NS, timed_frames
from launchtree.simulation._scenario import Scenario
from launchtree.stream._zstd import pack
from launchtree.wire._encoding import encode_compact, encode_summaries
from launchtree.wire._frames import Frame
from launchtree.wire._summaries import Forwarded, Summary
from tests.benchmarks.contestants import Service, peak_megabytes
from tests.benchmarks.filling import replay
from tests.benchmarks.results import table
from tests.benchmarks.workloads import cached
from tests.benchmarks.yardstick import yardstick

STRAGGLER, STUCK = 5, 42
_CULPRITS = [("hang", STUCK), ("straggler", STRAGGLER)]
_STEPS, _STARTING_STEPS = 22, 4
_FETCH_NS, _WATERMARK_NS = 10**8, 5 * 10**8
_head_of = msgspec.msgpack.Decoder(msgspec.defstruct("Head", Frame.__struct_fields__[:4], array_like=True)).decode


class Sent(Struct, array_like=True):
    """A record of the internal topic, compressed."""

    at_ns: int
    value: bytes
    summaries: int
    stretch: str


def fetches_of(ranks):
    """The job's frames with their times, compressed together for each `_FETCH_NS`. Simulating is the slow part."""

    def make():
        faults = (Fault("host", STRAGGLER), Fault("hang", STUCK, start=_STEPS - 1))
        scenario = Scenario(ranks, _STEPS, faults, tensor_parallel=8, pipeline_parallel=2, tail_seconds=16)
        timed = ((int(at_ns), encode_compact(frame)) for at_ns, frame in timed_frames(scenario))
        fetches = (list(frames) for _, frames in groupby(timed, lambda pair: pair[0] // _FETCH_NS))
        return [bytes(cramjam.zstd.compress(msgspec.msgpack.encode(frames), level=1)) for frames in fetches]

    return cached(f"fetches-{ranks}", ["simulation"], _STEPS, make, list[bytes])


def stage1_output(ranks):
    """What replicas that keep up would write, if there were enough of them."""

    def make():
        stages = [Stage1(Tallies(), trees=False) for _ in range(DEFAULT_PARTITIONS)]
        sent, next_ns, stretch = [], 0, "starting"

        def send(value, summaries=0):
            sent.append(Sent(next_ns, pack(value), summaries, stretch))

        fetches = (msgspec.msgpack.decode(cramjam.zstd.decompress(each)) for each in fetches_of(ranks))
        for at_ns, record in chain.from_iterable(fetches):
            while at_ns >= next_ns:
                for partition, stage in enumerate(stages):
                    for job, contents in stage.take_summaries().items():
                        steps = [
                            n or 0 for each in contents for n in ([each.step] if type(each) is Summary else each.step)
                        ]
                        if stretch == "starting" and max(steps) >= _STARTING_STEPS:
                            stretch = "running"
                        elif stretch == "running" and max(steps) >= _STEPS - 1:
                            stretch = "stuck"
                        send(encode_summaries(job, partition, contents), len(steps))
                if next_ns % _WATERMARK_NS == 0:
                    watermarks = dict.fromkeys(range(DEFAULT_PARTITIONS), EPOCH_NS + next_ns)
                    send(msgspec.msgpack.encode(Forwarded(1, watermarks=watermarks, partitions=DEFAULT_PARTITIONS)))
                next_ns += _FETCH_NS
            stage = stages[crc32(_head_of(record).source.encode()) % DEFAULT_PARTITIONS]
            if not stage.consume_steady([(record, EPOCH_NS + at_ns)])[0]:
                frame, skipped, events = stage.decode(record)
                stage.consume(frame, skipped, EPOCH_NS + at_ns, None, events)
        return sent

    return cached(f"summaries-{ranks}", ("simulation", "core/join", "core/measure", "wire"), _STEPS, make, list[Sent])


class Turn(NamedTuple):
    cores: float
    frame_seconds: float
    behind_seconds: float
    stuck_cores: float
    megabytes: float
    found: list
    yardstick: float


def measure(run):
    rows, largest = [], run.ranks(16_384)
    for ranks in dict.fromkeys((64, run.ranks(1024), largest)):
        sent = stage1_output(ranks)
        turns = [_turn(run, sent) for _ in range(run.rounds if ranks == largest else 1)]
        for each in turns:
            figures = f"{each.cores:.2f}", f"{each.frame_seconds * 1e6:.0f}", f"{each.behind_seconds:.1f} s"
            figures += f"{each.stuck_cores:.2f}", f"{each.megabytes:.0f} MB", f"{each.yardstick:,.0f}"
            rows.append((f"{ranks:,}", *figures, "both" if each.found == _CULPRITS else each.found))
    header = ["Ranks", "Cores, running", "CPU µs per frame", "Behind at the end", "Cores, stuck", "Peak memory"]
    table("Stage 2 alone, in real time", [*header, "Yardstick", "Culprits named"], rows)
    cores, megabytes = median(max(t.cores, t.stuck_cores) for t in turns), max(t.megabytes for t in turns)
    wrong = [turn.found for turn in turns if turn.found != _CULPRITS]
    run.target(f"stage 2 at {largest:,} ranks", f"{cores:.2f} cores", "≤ 1", cores <= 1)
    run.target("its memory", f"{megabytes:.0f} MB", "≤ 2 GB", megabytes <= 2000)
    run.target("its straggler and its hang", str(wrong[0]) if wrong else "named", "named, and nothing else", not wrong)


def _turn(run, sent):
    before = yardstick()
    with Service(run.kafka, only="progress", hang_seconds=10) as service:
        service.wait_ready()
        _, running, stuck = (_follow(service, sent, each) for each in ("starting", "running", "stuck"))
        found = sorted((each["kind"], *each["ranks"]) for each in json.loads(service.get("/v1/findings")))
        megabytes = peak_megabytes(service.process.pid)
    return Turn(*running, stuck[0], megabytes, found, (before + yardstick()) / 2)


def _follow(service, sent, stretch):
    """CPU seconds for each of the job's seconds and for each frame, and by how long it was behind at the end."""
    chosen, began = [each for each in sent if each.stretch == stretch], service.cpu_seconds()
    timed = ((each.at_ns - chosen[0].at_ns, bytes(cramjam.zstd.decompress(each.value))) for each in chosen)
    replay(service.kafka.brokers, f"{service.prefix}.progress", timed)
    ended = time.monotonic()
    service.settle(lambda counts: not counts["lag"] and not counts["backlog"])
    seconds, job_seconds = service.cpu_seconds() - began, (chosen[-1].at_ns - chosen[0].at_ns + _FETCH_NS) / 1e9
    return seconds / job_seconds, seconds / sum(each.summaries for each in chosen), time.monotonic() - ended
