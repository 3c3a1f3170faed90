"""The C++ producer, which knows only the specification, against a real broker and service."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.components import wait_until
from tests.serving import Service, records

SOURCE = Path(__file__).parents[2] / "schemas" / "example" / "producer.cpp"


@pytest.fixture(scope="module")
def program(cxx, tmp_path_factory):
    """Built away from the repository, so that it can include nothing of ours."""
    folder = tmp_path_factory.mktemp("example")
    shutil.copy(SOURCE, folder)
    command = [cxx, "-std=c++17", "-Wall", "-Wextra", "-pthread", SOURCE.name, "-lrdkafka", "-o", "producer"]
    subprocess.run(command, cwd=folder, check=True, timeout=120)
    return folder / "producer"


@pytest.fixture
def service(kafka, prefix):
    with Service("--brokers", kafka.brokers, "--prefix", prefix, "--partitions", 2, "--hang-seconds", 3) as running:
        yield running


@pytest.fixture
def rank(program, kafka, prefix, service):
    @contextmanager
    def run(number, calls, call_ms):
        arguments = [program, kafka.brokers, f"{prefix}.events", "jöb", "first", number, 2, calls, call_ms]
        with subprocess.Popen(list(map(str, arguments))) as process:
            try:
                yield process
            finally:
                process.kill()

    return run


def test_every_call_of_two_ranks_becomes_a_tree(rank, service, kafka, kcat, prefix):
    def published():
        return [tree for batch in records(kcat, kafka.brokers, f"{prefix}.trees") for tree in batch["trees"]]

    with rank(0, 200, 2) as first, rank(1, 200, 2) as second:
        assert (first.wait(60), second.wait(60)) == (0, 0)
    wait_until(lambda: len(published()) >= 400)
    trees = published()
    assert sorted((tree["rank"], tree["seq"]) for tree in trees) == [(r, seq) for r in (0, 1) for seq in range(200)]
    shared = {"job": "jöb", "attempt": "first", "name": "all_reduce", "op": "all_reduce", "group": "world"}
    shared |= {"group_size": 2, "bytes": 4 * 2**20, "dtype": "float32"}
    for tree in trees:
        assert shared.items() <= tree.items()
        ((task,),) = (communication["tasks"] for communication in tree["communications"])
        assert (task["name"], task["stream"], task["task"]) == ("ring_kernel", 7, tree["seq"])
        assert tree["begin_ns"] <= task["time_ns"] <= tree["device_begin_ns"] <= tree["device_end_ns"] - 2_000_000
    wait_until(lambda: service.total("launchtree_trees_total") == 400)
    assert service.total("launchtree_dropped_total") == 0


def test_its_progress_and_last_frame_show_a_rank_that_left_early(rank, service):
    with rank(0, 1, 600_000), rank(1, 0, 0) as leaver:
        assert leaver.wait(60) == 0
        (hang,) = wait_until(lambda: service.findings(kind="hang"), 60)
        frames = service.total("launchtree_frames_total")
        wait_until(lambda: service.total("launchtree_frames_total") > frames)  # The stuck rank's heartbeats.
    assert (hang["ranks"], hang["cause"]) == ([1], "not_entered")
    assert (hang["evidence"]["group"], hang["evidence"]["seq"], hang["evidence"]["op"]) == ("world", 0, "all_reduce")
    assert service.total("launchtree_dropped_total") == 0
