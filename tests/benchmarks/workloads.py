"""The frames that are measured. They are made once, and kept in the user's cache until what makes them changes."""

import sys
from collections import Counter
from itertools import count
from pathlib import Path
from unittest import mock

import msgspec
from msgspec import Struct

import launchtree
from launchtree.importers._paths import read_paths
from launchtree.simulation._job import simulate
from launchtree.simulation._scenario import Scenario
from launchtree.stream._embedded import Embedded
from launchtree.wire._decoding import decode_frame
from launchtree.wire._encoding import encode_compact
from launchtree.wire._frames import Frame
from tests.benchmarks.installing import digest
from tests.components.kafka import CACHE

ROOT = Path(__file__).parents[2]
RECORDED = ROOT / "tests/data/recorded"
THIRD_PARTY = ROOT.parent / "shared/data"
_SOURCE, _ATTEMPT = (Frame.__struct_fields__.index(name) for name in ("source", "attempt"))
_attempts = count()


class Record(Struct, array_like=True, gc=False):
    source: str
    value: bytes
    events: int


class Workload(Struct):
    records: list[Record]
    trees: dict[str, int] | None = None
    """By source, as the engine finds them without Kafka."""
    job_seconds: float = 0

    @property
    def events(self):
        return sum(record.events for record in self.records)

    def every(self, nth):
        """Every nth source only."""
        kept = set(list(dict.fromkeys(record.source for record in self.records))[::nth])
        trees = self.trees and {source: trees for source, trees in self.trees.items() if source in kept}
        return Workload([record for record in self.records if record.source in kept], trees)

    def again(self):
        """The same as a new attempt from new sources, so that no consumer takes it for a repeat."""
        tag, records = f"#{next(_attempts)}", []
        split, attempts = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode, {}
        for source, value, events in map(msgspec.structs.astuple, self.records):
            row = split(value)
            if source not in attempts:
                attempts[source] = msgspec.msgpack.decode(row[_ATTEMPT]) + tag
            row[_SOURCE], row[_ATTEMPT] = source + tag, attempts[source]
            records.append(Record(source + tag, msgspec.msgpack.encode(row), events))
        trees = self.trees and {source + tag: trees for source, trees in self.trees.items()}
        return Workload(records, trees, self.job_seconds)


def simulated(ranks, steps, *, frame_events=None, ended=True, trees=False, attached=False):
    """Every size has the layout of a large job, so a rank's events are the same at 64 ranks as at 4,096."""

    def make():
        # With no frame ever due, frames are cut by size alone.
        pace = {"frame_seconds": 1e6} if frame_events else {}
        scenario = Scenario(ranks, steps, tensor_parallel=8, pipeline_parallel=2, attached=attached, **pace)
        with mock.patch("launchtree.simulation._source.FRAME_EVENTS", frame_events or 1000):
            frames = (frame for frame in simulate(scenario) if ended or frame.ended is None)
            return _workload(frames, trees, steps * scenario.step_seconds)

    return cached(f"simulated-{ranks}x{steps}", ["simulation"], (frame_events, ended, trees, attached), make)


def real_traces(at_least_events):
    """The recorded traces and any third-party ones, each folder a job, repeated as new attempts."""
    folders = sorted(path for path in (*RECORDED.iterdir(), *THIRD_PARTY.glob("kineto/*")) if path.is_dir())
    folders += sorted((*THIRD_PARTY.glob("ascend/text"), *THIRD_PARTY.glob("ascend/db")))

    def make():
        jobs = (read_paths([folder], job=folder.name, attempt=folder.name) for folder in folders)
        return _workload((frame for job in jobs for frame in job), True)

    once = cached("real", ["importers"], [folder.name for folder in folders], make)
    copies = [once.again() for _ in range(max(1, round(at_least_events / once.events)))]
    trees = {source: trees for copy in copies for source, trees in copy.trees.items()}
    return Workload([record for copy in copies for record in copy.records], trees)


def one_event_each(record):
    """A frame's events as the plain design would send them. An empty record ends the source."""
    frame, values = decode_frame(record.value)[0], []
    for event in frame.events:
        row = [event.__struct_config__.tag, *msgspec.structs.astuple(event)]
        while row[-1] is None:
            row.pop()
        values.append(msgspec.msgpack.encode(row))
    return values + [b""] * (frame.ended is not None)


def _workload(frames, with_trees, job_seconds=0):
    records = [Record(frame.source, encode_compact(frame), len(frame.events)) for frame in frames]
    if not with_trees:
        return Workload(records, None, job_seconds)
    found = Embedded(trees=True, detail=False).run_to_end(decode_frame(record.value)[0] for record in records)
    return Workload(records, dict(Counter(tree.id.rsplit(":", 2)[0] for tree in found)), job_seconds)


def cached(name, packages, settings, make, kind=Workload):
    makers = [path for package in packages for path in (Path(launchtree.__file__).parent / package).rglob("*.py")]
    stem = f"{name}-{digest([], settings)}"
    path = CACHE / "benchmark-frames" / f"{stem}-{digest(makers)}"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        for stale in path.parent.glob(f"{stem}-*"):
            stale.unlink()
        path.with_suffix(".part").write_bytes(msgspec.msgpack.encode(make()))
        path.with_suffix(".part").rename(path)
    return msgspec.msgpack.decode(path.read_bytes(), type=kind)
