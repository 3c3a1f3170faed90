"""Input that is small as it arrives, and would be large or slow if it were taken naively."""

import gzip
import struct
import tracemalloc
from contextlib import suppress

import pytest

from launchtree.core._stage1 import Stage1
from launchtree.core.measure._tallies import Tallies
from launchtree.importers._paths import read_paths
from launchtree.importers._trace import InputError
from launchtree.wire._decoding import FrameError, decode_frame
from launchtree.wire._events import Task
from launchtree.wire._limits import MAX_FRAME_BYTES
from tests.core.making import frame, ran

COUNT = MAX_FRAME_BYTES - 100
COMPACT = b"\x01\xa1j\x00\xa1s\x00"
READABLE = b'{"version":1,"job":"j","rank":0,"source":"s","seq":0,'


def empty_arrays():
    return b"\xdd" + struct.pack(">I", COUNT) + b"\x90" * COUNT


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


RECORDS = {
    "header": empty_arrays,
    "events": lambda: b"\x96" + COMPACT + empty_arrays(),
    "later-kind": lambda: b"\x96" + COMPACT + b"\x91\x92\x63" + empty_arrays(),
    "json-events": lambda: READABLE + b'"events":[' + b"0," * (COUNT // 2) + b"0]}",
    "json-later-field": lambda: READABLE + b'"later":[' + b"[[[[[[]]]]]]," * (COUNT // 13) + b"0]}",
}


@pytest.mark.parametrize("name", RECORDS)
def test_what_a_decoder_skips_or_refuses_is_never_unpacked(name):
    record = RECORDS[name]()

    def decode():
        with suppress(FrameError):
            decode_frame(record)

    assert peak_bytes(decode) < MAX_FRAME_BYTES


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("a.json.gz", b'{"traceEvents": [', "unpacks to over 200 times its size"),
        ("msprof_1.db.gz", b"SQLite format 3\0", "unpacks to over 200 times its size"),
        ("a.jsonl.gz", READABLE, "line 1: not a frame: a frame may have"),
    ],
)
def test_a_gzip_bomb_is_refused_without_being_held(tmp_path, name, start, cause):
    (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(b"0" * 2**20) * 256)

    def read():
        with pytest.raises(InputError, match=cause):
            list(read_paths([tmp_path / name]))

    assert peak_bytes(read) < 2**27


def test_records_of_one_key_that_can_never_pair_are_not_compared_again_and_again():
    comparisons = []

    class Time(int):
        def __le__(self, other):
            comparisons.append(other)
            return super().__le__(other)

    task = Task(7, Time(10), 0, 3, 1)
    events = [*[task] * 300, *[ran(1, 20, 30)] * 299, ran(1, 1, 2), *[task, ran(1, 20, 30)] * 300]
    Stage1(Tallies(), native=False).consume(frame(0, events), {}, 0)
    assert 0 < len(comparisons) < 5 * len(events)
