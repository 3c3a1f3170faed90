"""Not quite JSON, as the profilers themselves write it."""

import gzip
import json

import msgspec
import pytest

from launchtree.importers.kineto._mending import mend
from launchtree.importers.kineto._reader import read_kineto
from tests.importers.ascend.timeline.timelines import one_all_reduce
from tests.importers.kineto.test_made_up_traces import WORLD, collective, kernel, params, span
from tests.importers.test_paths import read, read_to_error, write
from tests.running import RECORDED

LAYOUTS = {"lines": {"indent": 2}, "one-line": {}, "compact": {"separators": (",", ":")}}
STRINGS = [
    rb"D:\work\users\net.py(41): forward",
    b"C:\\work\\",
    b"<string>(2): first\nsecond",
    b"model.py(19): \xf0\x9c\x01\x7f\xfe\x00",
    b'<generated "block">(7): forward',
    b'{"device": "cpu", "dtype": "float32"}(12): run',
    b'lib = Library("_test", "IMPL")\n(1): <module>',
    b'[{"name": "a"}, {"name": "b"}]',
    b'"""A docstring.\n\n"""',
    b'text = ", ".join(words) + "!"',
    b'5" disk',
    b'say /"hi/"',
    b'"',
    rb"\ud800 x",
    rb"x \uDC00\ud800",
]
VALUES = [b"inf", b"-inf", b"nan", b"-nan(ind)", b"N/A", b"", b" \n", b"0x7f", b"1,5", b"{'a': {'b': 1}}", b"[1, inf]"]


def kineto(layout):
    """With a TEXT and a VALUE wherever Kineto prints one."""
    odd = {"blocks per SM": "VALUE", "Concrete Inputs": ["", "TEXT", "1"], "file": "TEXT"}
    events = [
        span("TEXT", 1, 500, {"Python id": 1}, "python_function"),
        *collective(100),
        kernel(300, 1, args=odd | params() | {"Process Group Description": "VALUE"}),
        {"name": "thread_name", "ph": "M", "pid": 9, "tid": 9, "args": {"name": "TEXT"}},
    ]
    info = {"backend": "VALUE", "rank": 3, "world_size": 4, "pg_config": [WORLD | {"odd": "VALUE"}]}
    header = {"deviceProperties": [{"name": "TEXT", "id": 0}], "note": "VALUE", "distributedInfo": info}
    return json.dumps(header | {"traceEvents": events, "INFO": ["TEXT"], "traceName": "TEXT"}, **layout).encode()


def assert_read_like(clean, damaged, folder):
    frames, notes = read(write(folder / "damaged.json", damaged), job="j")
    assert frames == read(write(folder / "clean.json", clean), job="j")[0]
    (warning,) = [note for note in notes if "warning:" in note]
    assert warning.startswith(f"{folder}/damaged.json: warning: the profiler wrote invalid JSON")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("text", STRINGS)
def test_raw_strings_cost_nothing_wherever_they_are(tmp_path, layout, text):
    clean = kineto(LAYOUTS[layout])
    places = clean.split(b"TEXT")
    for place in range(1, len(places)):
        assert_read_like(clean, b"TEXT".join(places[:place]) + text + b"TEXT".join(places[place:]), tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("value", VALUES)
def test_bare_and_missing_values_are_null_beside_other_damage(tmp_path, layout, value):
    data = kineto(LAYOUTS[layout])
    damaged = data.replace(b'"VALUE"', value).replace(b"TEXT", b'a "b"\n\\c\xff')
    assert_read_like(data.replace(b'"VALUE"', b"null"), damaged, tmp_path)


@pytest.mark.parametrize(
    ("sound", "spare"), [(b": 1}", b": 1,\n}"), (b'"args": {', b'"args": { ,'), (b"}}]", b"}},]"), (b", ", b", ,")]
)
def test_a_spare_comma_costs_nothing(tmp_path, sound, spare):
    assert_read_like(kineto({}), kineto({}).replace(sound, spare), tmp_path)


@pytest.mark.parametrize("text", STRINGS)
def test_a_mended_name_is_the_one_that_was_written(text):
    mended, places = mend(kineto({}).replace(b'"TEXT", "pid"', b'"' + text + b'", "pid"'))
    assert (json.loads(mended)["traceEvents"][0]["name"], places) == (text.decode(errors="replace"), 1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("key", [b'Ev "x" Idx', rb"Ev\d Idx", rb"C:\work, a", b"dir\\", b'5" disk', rb"\ud800"])
@pytest.mark.parametrize("sound", ["note", "Python id", "blocks per SM", "Concrete Inputs", "file", "traceName"])
def test_a_raw_key_is_the_one_that_was_written_and_changes_nothing_else(layout, key, sound):
    data, quoted = kineto(LAYOUTS[layout]), json.dumps(sound).encode()
    mended, places = mend(data.replace(quoted, b'"' + key + b'"'))
    assert (mended, places) == (data.replace(quoted, json.dumps(key.decode()).encode()), 1)


def test_a_file_with_raw_keys_that_is_cut_anywhere_is_refused():
    data = kineto({}).replace(b"blocks per SM", b'a "b" \\c').replace(b"TEXT", rb"\ud800")
    assert read_kineto(data).rank == 3
    for length in range(len(data)):
        with pytest.raises(msgspec.DecodeError):
            read_kineto(data[:length])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_is_json_is_never_changed(layout):
    texts = [text.decode(errors="replace") for text in STRINGS] + ['": inf, "a": ,}', "😀"]
    nested = {"steps": [{"ph": "X", "name": text, text: [text, -1.5e-9, None, {}, []]} for text in texts]}
    data = json.dumps({"a": nested, "traceEvents": [span(text, 1, 1, nested) for text in texts]}, **LAYOUTS[layout])
    assert mend(data.encode()) == (data.encode(), 0)


def test_a_recorded_trace_with_damage_in_every_kernel_gives_the_same_events():
    clean = gzip.decompress((RECORDED / "nccl-collectives-healthy/rank1.pt.trace.json.gz").read_bytes())
    trace = read_kineto(clean.replace(b'"blocks per SM":', b'"odd": inf, "path": "a\\x "b"", "blocks per SM":'))
    assert (trace.events, len(trace.warnings)) == (read_kineto(clean).events, 1)


@pytest.mark.parametrize("damage", [b'"VALUE"', b"inf"])
def test_a_kineto_file_that_is_cut_anywhere_is_refused(damage):
    data = kineto({}).replace(b'"VALUE"', damage)
    for length in range(len(data)):
        with pytest.raises(msgspec.DecodeError):
            read_kineto(data[:length])


def test_a_damaged_file_that_is_also_cut_is_called_cut_short(tmp_path):
    path = write(tmp_path / "a.json", kineto({}).replace(b'"VALUE"', b"inf")[:-70])
    assert read_to_error(path)[1] == f"{path}: cut short: the JSON ends early"


@pytest.mark.parametrize(("sound", "broken"), [(b'"dur":', b'"dur"'), (b', "dur"', b' "dur"'), (b"}, {", b"} {")])
def test_damage_that_no_profiler_does_is_refused(tmp_path, sound, broken):
    path = write(tmp_path / "a.json", kineto({}).replace(sound, broken))
    assert read_to_error(path)[1].startswith(f"{path}: invalid JSON")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("ending", [b"", b",", b",]", b" ,\r\n]\n", b', {"args": {"GB/s": NaN, "a": -Infinity}}]'])
def test_an_ascend_timeline_may_end_after_any_whole_event(tmp_path, layout, ending):
    clean = json.dumps(one_all_reduce().events, **LAYOUTS[layout]).encode()
    assert_read_like(clean, clean[:-1] + ending, tmp_path)


def test_an_ascend_timeline_that_is_cut_inside_an_event_is_refused(tmp_path):
    events = one_all_reduce().events
    data = json.dumps(events).encode()
    for length in range(len(data) - len(json.dumps(events[-1])), len(data) - 1):
        path = write(tmp_path / "a.json", data[:length])
        assert read_to_error(path)[1] == f"{path}: cut short: the JSON ends early"


def test_an_export_with_several_unclosed_files_gives_one_warning(tmp_path):
    for number in (1, 2):
        write(tmp_path / f"msprof_0_1_{number}.json", json.dumps(one_all_reduce().events).encode()[:-1])
    (warning,) = [note for note in read(tmp_path)[1] if "warning:" in note]
    assert "later ones may be missing" in warning
