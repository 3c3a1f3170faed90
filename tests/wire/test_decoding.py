import codecs
import json
import random

import msgspec
import pytest

from launchtree.wire._decoding import FrameError, decode_frame
from launchtree.wire._encoding import encode_compact, encode_readable
from launchtree.wire._events import Execution, Launch, OpInfo
from launchtree.wire._frames import Frame
from launchtree.wire._limits import MAX_EVENTS, MAX_FRAME_BYTES, MAX_INTEGER, MAX_RANK, MAX_TEXT
from tests.wire.examples import FRAMES, default_of

HEADER = {"version": 1, "job": "job", "rank": 0, "source": "source", "seq": 0}
LAUNCH = Launch(7, 1, 2, "a")
LAUNCH_ROW = [3, 7, 1, 2, "a"]
LAUNCH_OBJECT = {"kind": "launch", "thread": 7, "begin_ns": 1, "end_ns": 2, "name": "a"}
FULL = FRAMES["optional-fields"]

either_encoding = pytest.mark.parametrize("encode", [encode_compact, encode_readable])


def compact(*events, strings=(), **header):
    return msgspec.msgpack.encode([*(HEADER | header).values(), events, strings])


def readable(*events, **header):
    return json.dumps(HEADER | header | {"events": events}).encode()


def events_of(data):
    frame, skipped = decode_frame(data)
    return frame.events, skipped


def refusal(data):
    with pytest.raises(FrameError) as caught:
        decode_frame(data)
    return caught.value


def padded(row, struct):
    """The row with the defaults that it left out, and one later field."""
    defaults = [default_of(field) for field in msgspec.structs.fields(struct)]
    return [*row, *defaults[len(row) - (struct.__struct_config__.tag is not None) :], {"later": [1.5]}]


def test_later_fields_of_a_compact_frame_are_counted_and_cost_nothing_else():
    row = msgspec.msgpack.decode(encode_compact(FULL))
    row[5] = [padded(event, type(known)) for event, known in zip(row[5], FULL.events, strict=True)]
    row[18] = [padded(progress, type(FULL.progress[0])) for progress in row[18]]
    count = 1 + len(FULL.events) + len(FULL.progress)
    assert decode_frame(msgspec.msgpack.encode(padded(row, Frame))) == (FULL, {"unknown_field": count})


def test_later_fields_of_a_readable_frame_are_counted_and_cost_nothing_else():
    frame = json.loads(encode_readable(FULL))
    parts = [frame, *frame["events"], *frame["progress"]]
    for part in parts:
        part["later"] = {"later": [1.5]}
    assert decode_frame(json.dumps(frame).encode()) == (FULL, {"unknown_field": len(parts)})


def test_a_later_kind_is_counted_and_its_neighbours_are_kept():
    expected = ([LAUNCH, LAUNCH], {"unknown_kind": 1})
    assert events_of(compact(LAUNCH_ROW, [9999, b"\xff", {1: 2}], LAUNCH_ROW)) == expected
    assert events_of(readable(LAUNCH_OBJECT, {"kind": "later", "thread": "any"}, LAUNCH_OBJECT)) == expected


@pytest.mark.parametrize(
    "field",
    [
        {"thread": -1},
        {"thread": True},
        {"begin_ns": 1.0},
        {"begin_ns": "1"},
        {"end_ns": MAX_INTEGER + 1},
        {"name": None},
        {"name": -1},
        {"name": "x" * (MAX_TEXT + 1)},
    ],
    ids=lambda field: str(field)[:32],
)
def test_an_event_with_a_bad_field_costs_only_itself(field):
    bad = LAUNCH_OBJECT | field
    expected = ([LAUNCH, LAUNCH], {"bad_event": 1})
    assert events_of(readable(LAUNCH_OBJECT, bad, LAUNCH_OBJECT)) == expected
    assert events_of(compact(LAUNCH_ROW, [3, *list(bad.values())[1:]], LAUNCH_ROW)) == expected


@pytest.mark.parametrize("bad", [None, 3, "launch", [], {}, [3, 7], [[3]], {"kind": "launch"}, {"kind": []}], ids=str)
def test_what_is_no_event_costs_only_itself(bad):
    assert events_of(compact(bad, LAUNCH_ROW)) == ([LAUNCH], {"bad_event": 1})
    assert events_of(readable(bad, LAUNCH_OBJECT)) == ([LAUNCH], {"bad_event": 1})


def test_a_compact_text_is_a_string_or_an_index():
    assert events_of(compact([3, 7, 1, 2, 1], LAUNCH_ROW, strings=["b", "a"])) == ([LAUNCH, LAUNCH], {})


def test_a_string_index_out_of_range_costs_only_its_event():
    data = compact([3, 7, 1, 2, 1], [5, 7, 1, 0, MAX_INTEGER], [5, 7, 1, 0], strings=["send"])
    assert events_of(data) == ([OpInfo(7, 1, "send")], {"bad_event": 2})


def test_a_readable_text_is_never_an_index():
    data = readable(LAUNCH_OBJECT | {"name": 0}, strings=["a"])
    assert events_of(data) == ([], {"bad_event": 1, "unknown_field": 1})


@pytest.mark.parametrize(
    "data",
    [compact(version=2), readable(version=2), msgspec.msgpack.encode([2, {"new": "shape"}]), b'{"version": 2}'],
)
def test_another_version_is_refused_by_name_whatever_its_shape(data):
    error = refusal(data)
    assert error.reason == "unsupported_version"
    assert "version is 2" in str(error)


@pytest.mark.parametrize("build", [compact, readable])
@pytest.mark.parametrize(
    "field",
    [
        {"version": "1"},
        {"version": True},
        {"job": ""},
        {"source": "x" * (MAX_TEXT + 1)},
        {"rank": MAX_RANK + 1},
        {"seq": -1},
        {"seq": None},
    ],
    ids=lambda field: str(field)[:32],
)
def test_a_bad_header_refuses_the_frame(build, field):
    assert refusal(build(**field)).reason == "bad_frame"


def test_a_missing_header_field_is_named():
    assert "source" in str(refusal(b'{"version": 1, "job": "job", "rank": 0, "seq": 0}'))


@either_encoding
def test_the_limit_on_events_is_exact(encode):
    frame = Frame(**HEADER, events=[Execution(0, 0, 0, 0, 0)] * MAX_EVENTS)
    assert len(decode_frame(encode(frame))[0].events) == MAX_EVENTS
    frame.events.append(LAUNCH)
    assert refusal(encode(frame)).reason == "frame_too_large"


def test_the_limit_on_bytes_is_exact():
    assert decode_frame(readable().ljust(MAX_FRAME_BYTES)) == (Frame(**HEADER), {})
    assert refusal(readable().ljust(MAX_FRAME_BYTES + 1)).reason == "frame_too_large"


def test_json_may_be_saved_with_a_byte_order_mark_and_any_spacing():
    text = "\r\n" + json.dumps(json.loads(encode_readable(FULL)), indent=2).replace("\n", "\r\n") + "\r\n"
    assert decode_frame(codecs.BOM_UTF8 + text.encode()) == (FULL, {})


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b" ",
        b"hello",
        b"null",
        b"[]",
        b"{}",
        b"\x90",
        b"\x80",
        b"\xff\xfe{\0",
        b'{"job": "\xff"}',
        b"\x1f\x8b\x08",
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 100_000,
        b'{"a":' + b"[" * 100_000,
        b"\x92\x01\x81\x80\x00",
        compact() + b"\0",
        readable() * 2,
    ],
    ids=lambda data: repr(data[:12]),
)
def test_garbage_is_refused_in_one_line(data):
    error = refusal(data)
    assert error.reason == "bad_frame"
    assert len(str(error).splitlines()) == 1


@either_encoding
def test_a_frame_cut_short_is_refused(encode):
    data = encode(FULL)
    assert {refusal(data[:length]).reason for length in range(len(data))} == {"bad_frame"}


@either_encoding
def test_a_damaged_frame_is_refused_or_gives_a_valid_one(encode):
    chance, whole, refused = random.Random(1), encode(FULL), 0
    for _ in range(3000):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            frame, _ = decode_frame(bytes(data))
        except FrameError:
            refused += 1
        else:
            assert decode_frame(encode(frame)) == (frame, {})
    assert 0 < refused < 3000
