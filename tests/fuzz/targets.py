"""What is fuzzed. A target makes one input from its random numbers, and says what became of it.

Input may be refused only with the error that users see as one line. Whatever is accepted must be valid on the wire,
and goes through the whole engine. Where the native stage 1 has been built, it must agree with the one in Python.
"""

import gzip
import json
import sqlite3
from contextlib import closing, nullcontext
from functools import cache

import msgspec

from launchtree.importers._paths import read_paths
from launchtree.importers._trace import InputError
from launchtree.importers.kineto._mending import mend
from launchtree.wire._decoding import FrameError, decode_frame
from launchtree.wire._encoding import encode_compact, encode_readable
from tests.fuzz import engine, twins
from tests.fuzz.flight import write_dumps
from tests.fuzz.mutations import misprint, odd_value, spoil_bytes, spoil_document
from tests.fuzz.nonsense import nonsense, simulated
from tests.importers.ascend.database.test_exports import SMALL
from tests.importers.ascend.raw.captures import Capture
from tests.importers.ascend.timeline.timelines import one_all_reduce
from tests.importers.kineto import test_made_up_traces as kinetos
from tests.wire.examples import FRAMES


def _record(rng, encode, codec):
    data = encode(rng.choice([*FRAMES.values(), simulated(0)[5][1]]))
    if rng.random() < 0.4:
        return spoil_bytes(rng, data)
    return codec.encode(spoil_document(rng, codec.decode(data)))


def _checked(frame):
    decoded, skipped = decode_frame(encode_compact(frame))
    assert not skipped, f"the service would skip {dict(skipped)}"
    return decoded


def _decode(rng, record):
    if twins.IS_BUILT:
        twins.compare(rng, [record])
    try:
        frame, skipped = decode_frame(record)
    except FrameError:
        return "refused"
    assert _checked(frame) == frame == decode_frame(encode_readable(frame))[0]
    engine.run(rng, [(0, frame)], rendered=0.01)
    return "partly read" if skipped else "read"


def compact(rng, folder):
    return _decode(rng, _record(rng, encode_compact, msgspec.msgpack))


def readable(rng, folder):
    return _decode(rng, _record(rng, encode_readable, msgspec.json))


def jobs(rng, folder):
    timed = [(at, _checked(frame)) for at, frame in nonsense(rng)]
    if twins.IS_BUILT:
        twins.compare(rng, (encode_compact(frame) for _, frame in timed))
    return "with findings" if engine.run(rng, timed).findings() else "read"


def tangled(rng, folder):
    with twins.small_limits() if rng.random() < 0.5 else nullcontext():
        twins.compare(rng, map(encode_compact, twins.tangled(rng)))
    return "the same in both"


def _import(rng, path, check=lambda frames: None):
    frames, refused = [], False
    try:
        frames.extend(read_paths([path]))
    except InputError as error:
        assert str(error).isprintable() and str(error).startswith(str(path)), error
        refused = True
    check(frames)
    if frames:
        engine.run(rng, [(0, _checked(frame)) for frame in frames], rendered=0.01)
    return "read" if not refused else "partly read" if frames else "refused"


def _import_file(rng, path, data):
    if rng.random() < 0.05:
        data = gzip.compress(data, mtime=0)
        data = rng.choice([data, spoil_bytes(rng, data)])
    path.write_bytes(data)
    return _import(rng, rng.choice([path, path.parent]))


def _spoilt_json(rng, data):
    if (choice := rng.random()) < 0.15:
        return spoil_bytes(rng, data)
    if choice < 0.4:
        data = misprint(rng, json.loads(data))
        return spoil_bytes(rng, data) if rng.random() < 0.2 else data
    data = json.dumps(spoil_document(rng, json.loads(data))).encode()
    assert mend(data) == (data, 0), "what is JSON needs no mending"
    return data


def _import_json(rng, folder, data):
    return _import_file(rng, folder / "rank0.json", _spoilt_json(rng, data))


def jsonl(rng, folder):
    lines = [_record(rng, encode_readable, msgspec.json) for _ in range(rng.randint(1, 3))]
    return _import_file(rng, folder / "frames.jsonl", b"\n".join(lines))


def kineto(rng, folder):
    span, shaped = kinetos.span, kinetos.shaped
    pair = {"Process Group Name": "1", "Process Group Ranks": "[1, 3]", "Group size": 2, "Seq": 4, "Dst Rank": 1}
    graph = {"graph id": 1, "graph node id": 2} | kinetos.params()
    parts = [
        kinetos.collective(100),
        kinetos.collective(200, "send", pair),
        kinetos.collective(300, "all_to_allv", {"In split size": "[4, 6]", "Global rank start": 0}),
        kinetos.collective(350, "allgather", {"Global rank start": 1, "Global rank stride": 2, "Group size": 2}),
        kinetos.old_collective(400),
        [span("c10d::allreduce_", 500, 9, shaped([10])), span("gloo:all_reduce", 505, 30, shaped([10]), tid=8)],
        [span("aten::mm", 600, 20, shaped([2, 2])), kinetos.runtime(605), kinetos.kernel(630, 605, "gemm")],
        [kinetos.runtime(700, "cudaGraphLaunch"), kinetos.kernel(730, 700, args=graph)],
        [span(name, ts, dur, cat="user_annotation") for name, ts, dur in _STEP],
    ]
    events = [event for part in rng.sample(parts, 3) for event in part]
    groups = rng.choice([(), (kinetos.WORLD,), (kinetos.WORLD, kinetos.PAIR)])
    return _import_json(rng, folder, kinetos.document(events, groups, baseTimeNanoseconds=10**18, host_name="node"))


_STEP = [
    ("ProfilerStep#3", 10, 900),
    ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 20, 30),
    ("Optimizer.step#SGD.step", 800, 50),
]


def ascend(rng, folder):
    timeline = one_all_reduce().launch("Add", 100, 110, 2).task(2, 1, 120, 130, 2, type="AI_CORE")
    timeline.add(timeline.cann, 77, "AscendCL@aclnnAdd", 99, 111, {"level": "acl", "id": "aclnnAdd"})
    timeline.launch("hcom_send_", 200, 220, 3).communication("Notify_Wait", 205, 210, mode="slave")
    for run in range(rng.randint(1, 2)):
        at = 230 + 100 * run
        timeline.task(5, 9, at, at + 20, 3, model=1).op("hcom_send__271_1_1", at, at + 20, 3, peers=[1])
    for name, begin, length in rng.choice([[], _STEP]):
        timeline.python(name, begin, begin + length)
    return _import_json(rng, folder, json.dumps(timeline.events).encode())


_NAMES = ["rank{}.json", "a/rank{}.json", "rank{}/a.json", "worker-0_{}.1790943427000.json", "graph_capture_{}.json"]
_PARTS = ["msprof_0_1_{}.json", "msprof_{}_1_1.json", "PROF_1_A/timeline/msprof_slice_{}_20250109084800.json"]


def folders(rng, folder):
    """Workers, front ends and parts of exports, whose names, headers and collectives may disagree on their ranks."""
    names = rng.sample(_NAMES + _PARTS, 2)
    for _ in range(rng.randint(1, 4)):
        name, rank = rng.choice(names), rng.randrange(4)
        group = {"Process Group Name": "1", "Process Group Ranks": rng.choice(["[0, 1, 2, 3]", "[1, ...]", "[]"])}
        group |= {"Rank": rank, "Dst Rank": 1, "Global rank start": rng.randrange(2), "Global rank stride": 2}
        call = kinetos.collective(100, rng.choice(["allreduce", "broadcast", "send"]), group)
        header = rng.choice([{}, {"distributedInfo": {"rank": rank, "world_size": rng.randint(1, 4)}}])
        document = {"schemaVersion": 1, **header, "traceEvents": rng.choice([call, [kinetos.span("aten::mm", 1, 2)]])}
        if name in _PARTS:
            timeline = one_all_reduce(device=rng.choice([0, 0, 1]))
            document = timeline.op("hcom_allReduce__271_0_2", 200 + rank, 300, rng.randint(1, 2)).events
        data = json.dumps(document).encode()
        path = folder / name.format(rng.choice([rank, rng.randrange(4)]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.choice([data, _spoilt_json(rng, data)]))

    def each_rank_once(frames):
        ranks = [frame.rank for frame in frames if frame.seq == 0]
        assert len(ranks) == len(set(ranks)), ranks

    return _import(rng, folder, each_rank_once)


@cache
def _tables():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SMALL)
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
        cursors = {name: database.execute(f"SELECT * FROM {name}") for name in names}
        return {name: ([column[0] for column in rows.description], list(rows)) for name, rows in cursors.items()}


def database(rng, folder):
    with closing(sqlite3.connect(":memory:")) as export:
        export.executescript("PRAGMA page_size = 512;" + SMALL)
        statements = rng.choice([0, 1, 2, 4, 12])
        for name, (columns, rows) in rng.choices(list(_tables().items()), k=statements):
            column, row = rng.randrange(len(columns)), rng.randrange(len(rows))
            value = rng.choice([odd_value(rng, rows[row][column])] * 2 + [rng.choice(rows)[column]])
            if isinstance(value, list | dict) or (isinstance(value, int) and value >= 2**63):
                value = b"\xff"
            export.execute(f"UPDATE {name} SET {columns[column]} = ? WHERE rowid = ?", (value, row + 1))
            if rng.random() < 0.2:
                export.execute(rng.choice([f"INSERT INTO {name} SELECT * FROM {name}", f"DELETE FROM {name}"]))
        export.commit()
        data = export.serialize()
    if not statements:
        data = spoil_bytes(rng, data, keep_length=rng.random() < 0.8)
    return _import_file(rng, folder / "msprof_1.db", data)


def raw(rng, folder):
    capture = Capture(platform=rng.choice(["5", "15"])).collective(100, 1).collective(200, 2, name="hcom_send_", peer=1)
    capture.collective(300, 3, aging=False).ran(3, 3, 420, 450)
    capture.track(502, 2, 4, rng.choice(["KERNEL_AICORE", "FFTS_PLUS", "FLIP_TASK"]))
    capture.launch(500, 509, "Add")
    capture.ran(2, 4, 520, 530)
    for name in rng.sample(sorted(capture.data), rng.choice([1, 2, 4])):
        data = capture.data.pop(name)
        if len(data) > 2 and data.startswith(b"{") and rng.random() < 0.8:
            capture.data[name] = json.dumps(spoil_document(rng, json.loads(data))).encode()
        elif rng.random() < 0.9:
            capture.data[name] = spoil_bytes(rng, data, keep_length=rng.random() < 0.7)
    return _import(rng, capture.write(folder))


def flight(rng, folder):
    write_dumps(rng, folder)
    return _import(rng, folder)


TARGETS = {
    compact: 37,
    **({tangled: 2} if twins.IS_BUILT else {}),
    flight: 3,
    readable: 32,
    jobs: 2,
    jsonl: 3,
    kineto: 8,
    ascend: 4,
    folders: 4,
    database: 3,
    raw: 2,
}
"""Each one's share of a run, in percent. An input of `jobs` or `tangled` is some forty frames."""
