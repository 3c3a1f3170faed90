import copy
import json

import msgspec
import pytest

from launchtree.wire._decoding import decode_frame
from launchtree.wire._encoding import encode_compact, encode_readable
from launchtree.wire._events import Execution, Launch, OpInfo, Task
from launchtree.wire._frames import Frame, Progress
from launchtree.wire._limits import MAX_INTEGER, MAX_TEXT
from tests.wire.examples import FRAMES

either_encoding = pytest.mark.parametrize("encode", [encode_compact, encode_readable])


def frame_of(*events, **header):
    return Frame(1, "job", 0, "source", 0, list(events), **header)


def frame_saying(text):
    return frame_of(
        Launch(7, 1, 2, text),
        OpInfo(7, 1, "send", group=text),
        phase=text,
        capabilities=(text,),
        dropped={text: 1},
        progress=[Progress(text, 0)],
    )


@either_encoding
@pytest.mark.parametrize("time_ns", [0, 2**53 + 1, MAX_INTEGER])
def test_times_come_back_exactly(encode, time_ns):
    frame = frame_of(Execution(0, 0, 0, time_ns, time_ns), sent_ns=time_ns)
    assert decode_frame(encode(frame)) == (frame, {})


@either_encoding
def test_zero_and_the_empty_text_are_not_null(encode):
    frame = frame_of(OpInfo(7, 1, "", seq=0), Task(7, 1, 0, 0, 0, name=""), pid=0, progress=[Progress("", 0, 0)])
    assert decode_frame(encode(frame)) == (frame, {})


@either_encoding
@pytest.mark.parametrize(
    ("given", "received"),
    [
        ('"a"\n<b>\x1b[0m\\\0 模型 🌲',) * 2,
        ("0",) * 2,
        ("🌲" * (MAX_TEXT + 1), "🌲" * MAX_TEXT),
        (b"caf\xe9".decode(errors="surrogateescape"), "caf?"),
    ],
    ids=["markup", "digits", "too long", "not UTF-8"],
)
def test_any_text_arrives_wherever_it_stands(encode, given, received):
    frame = frame_saying(given)
    assert decode_frame(encode(frame)) == (frame_saying(received), {})
    assert frame == frame_saying(given)


@either_encoding
def test_encoding_leaves_the_frame_as_it_was(encode):
    frame = copy.deepcopy(FRAMES["optional-fields"])
    encode(frame)
    assert frame == FRAMES["optional-fields"]


def test_a_compact_frame_stores_a_text_once():
    row = msgspec.msgpack.decode(
        encode_compact(frame_of(Launch(7, 1, 2, "a"), Launch(7, 3, 4, "b"), OpInfo(7, 5, "a")))
    )
    assert row[5:] == [[[3, 7, 1, 2, 0], [3, 7, 3, 4, 1], [5, 7, 5, 0]], ["a", "b"]]


def test_defaults_are_left_out_so_that_an_older_consumer_meets_no_unused_field():
    assert msgspec.msgpack.decode(encode_compact(frame_of())) == [1, "job", 0, "source", 0]
    assert msgspec.msgpack.decode(encode_compact(frame_of(progress=[Progress("g", 4)])))[-1] == [["g", 4]]
    assert json.loads(encode_readable(frame_of())).keys() == {"version", "job", "rank", "source", "seq"}


def test_a_readable_frame_is_one_line():
    assert b"\n" not in encode_readable(frame_saying("two\nlines"))
