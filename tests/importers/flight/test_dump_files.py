"""Which files are dumps, of which rank, and what becomes of bad ones."""

import gzip
import pickle

import pytest

from launchtree.importers._paths import read_paths
from launchtree.importers._trace import InputError
from launchtree.importers.flight._pickles import PickleError, load_plain
from tests.importers.flight.dumps import RECORDED, job, report, verdicts, write

HANG = [("hang", "not_entered", [2])]


def stuck():
    return [rank if rank.rank == 2 else rank.call(state="scheduled") for rank in job()]


@pytest.mark.parametrize("name", ["rank_{}", "trace_{}.json", "dump{}", "job42{}", "run7_{}.pkl", "rank{}_try2"])
def test_the_rank_comes_from_the_name(tmp_path, name):
    assert verdicts(report(write(tmp_path, stuck(), name))) == HANG


def test_folders_of_hosts_are_one_job_and_folders_that_repeat_ranks_are_several(tmp_path):
    write(tmp_path / "bad" / "host-a", stuck()[:2])
    write(tmp_path / "bad" / "host-b", stuck()[2:])
    write(tmp_path / "good", job())
    analysis = report(tmp_path)
    assert verdicts(analysis) == HANG and analysis.findings[0].job == "bad"
    assert sorted(row.job for row in analysis.jobs) == ["bad", "good"]


def test_of_both_forms_side_by_side_the_pickle_is_read(tmp_path):
    write(tmp_path, stuck(), "a_{}.json")
    notes = []
    assert {frame.job for frame in read_paths([write(tmp_path, stuck())], note=notes.append)} == {tmp_path.name}
    assert [note for note in notes if note.startswith("read") and ".json" in note] == []


@pytest.mark.parametrize(
    "name",
    ["t_{0}_pid4100", "t_{0}_410{0}", "410{0}_t_{0}", "rank{0}/dump_0", "rank{0}/fr/dump_410{0}", "node-{0}/t_0"],
)
@pytest.mark.parametrize("listed", [True, False])
def test_the_rank_is_the_number_that_varies_and_fits_the_world(tmp_path, name, listed):
    for rank in stuck():
        path = tmp_path / name.format(rank.rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(rank.document() | ({} if listed else {"pg_config": {}})))
    analysis = report(tmp_path)
    assert (verdicts(analysis), len(analysis.jobs)) == (HANG, 1)


def test_numbered_runs_that_left_one_dump_each_are_not_ranks(tmp_path):
    for run in ("run1", "run2"):
        write(tmp_path / run, job()[:1], "dump_{}")
    assert {(frame.job, frame.rank) for frame in read_paths([tmp_path])} == {("run1", 0), ("run2", 0)}


def test_a_number_outside_the_world_is_refused_by_name_and_loses_nothing_else(tmp_path):
    write(tmp_path, stuck(), "dump_{}")
    write(tmp_path, stuck()[:1], "dump_4100")
    frames = []
    with pytest.raises(InputError, match="dump_4100: its name gives rank 4100, but the dumps list ranks 0-3"):
        frames.extend(read_paths([tmp_path]))
    assert {(frame.rank, frame.world_size) for frame in frames} == {(rank, 4) for rank in range(4)}


def test_an_empty_dump_in_its_ranks_own_folder_is_named(tmp_path):
    for rank in stuck():
        write(tmp_path / f"rank{rank.rank}", [rank], "dump_0")
    (tmp_path / "rank1/dump_0").write_bytes(b"")
    with pytest.raises(InputError, match="rank1/dump_0: cut short"):
        report(tmp_path)


@pytest.mark.parametrize(("pickles", "jsons"), [((0, 1, 2), (0, 1, 2, 3)), ((0, 1), (1, 2, 3)), ((0, 1), (2, 3))])
def test_both_forms_in_a_folder_are_merged_rank_by_rank(tmp_path, pickles, jsons):
    write(tmp_path, [stuck()[rank] for rank in pickles], "rank_{}")
    write(tmp_path, [stuck()[rank] for rank in jsons], "rank_{}.json")
    notes = []
    assert {frame.job for frame in read_paths([tmp_path], note=notes.append)} == {tmp_path.name}
    assert [".json" not in note for note in notes if note.startswith("read")] == [rank in pickles for rank in range(4)]
    assert verdicts(report(tmp_path)) == HANG


def test_a_broken_pickle_is_named_and_its_json_is_read(tmp_path):
    write(tmp_path, stuck(), "rank_{}.json")
    path = write(tmp_path, stuck(), "rank_{}") / "rank_1"
    path.write_bytes(path.read_bytes()[:400])
    frames = []
    with pytest.raises(InputError, match="rank_1: cut short"):
        frames.extend(read_paths([tmp_path]))
    assert [frame.rank for frame in frames if frame.progress] == [0, 1, 2, 3]


def test_a_dump_of_no_rank_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="dump: its name does not end in its rank"):
        report(write(tmp_path, job()[:1], "dump"))


@pytest.mark.parametrize("length", [0, 3, 400])
def test_a_dump_that_is_cut_short_is_named_and_loses_nothing_else(tmp_path, length):
    path = write(tmp_path, stuck(), "rank_{}") / "rank_1"
    path.write_bytes(path.read_bytes()[:length])
    frames = []
    with pytest.raises(InputError, match="rank_1: cut short"):
        frames.extend(read_paths([tmp_path]))
    assert {frame.rank for frame in frames if frame.progress} == {0, 2, 3}


def test_another_version_is_refused(tmp_path):
    (tmp_path / "rank_0").write_bytes(pickle.dumps(job()[0].document() | {"version": "3.0"}))
    with pytest.raises(InputError, match=r"version '3\.0', and only version 2 is read"):
        report(tmp_path)


def test_a_pickle_that_names_code_is_refused_and_not_run(tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "rank_0").write_bytes(pickle.dumps(job()[0].document() | {"more": Call()}))
    with pytest.raises(InputError, match="rank_0: refused: the pickle names code"):
        report(tmp_path)
    assert not (tmp_path / "made").exists()


def test_plain_data_is_loaded_as_python_loads_it():
    real = gzip.decompress((RECORDED / "healthy" / "pickle" / "rank_0.gz").read_bytes())
    plain = pickle.loads(real) | {"more": [-1, 2**70, 0.5, (), (1,), (1, 2, 3, 4), {"训": [None]}, "x" * 300]}
    for data in (real, *(pickle.dumps(plain, protocol) for protocol in (2, 3, 4, 5))):
        assert load_plain(data, 10**5) == pickle.loads(data)


def doubled(depth):
    value = [0] * 9
    for _ in range(depth):
        value = [value] * 9
    return pickle.dumps(value, 2)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x80\x02X\x01\0\0\0aQ.", "names code"),
        (b"\x80\x02" + b"]" * 5000 + b"a" * 4999 + b".", "nested too deeply"),
        (b"\x80\x02]q\0h\0a.", "nested too deeply"),
        (doubled(12), "refers to its own parts"),
        (b"\x80\x02" + b"}" * 10**6 + b".", "far more objects"),
        (b"\x80\x04\x8d" + b"\xff" * 8 + b".", "damaged"),
        (b"\x80\x02})Ns.", "key that is not text"),
        (b"\x80\x04\x96" + b"\xff" * 8 + b".", "opcode 0x96"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_pickle_cannot_take_much(data, cause):
    with pytest.raises(PickleError, match=cause):
        load_plain(data, 10**5)


def test_a_huge_memo_index_costs_nothing():
    assert load_plain(b"\x80\x02]r\xff\xff\xff\xffj\xff\xff\xff\xff.", 10) == []
