import gzip
import json
import subprocess

import pytest

from tests.producer.receiver import Receiver
from tests.serving import COMMAND, environment, launchtree

JOB = ("simulate", "--ranks", "4", "--steps", "6")


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.stop()


def test_a_file_is_the_same_for_a_seed_and_can_be_reported_on(tmp_path):
    plain, zipped = tmp_path / "a b.jsonl", tmp_path / "a.jsonl.gz"
    done = launchtree(*JOB, "--fault", "input:2:size=0.5,start=1", "--job", "mine", "--truth", "--out", plain)
    launchtree(*JOB, "--out", zipped, LAUNCHTREE_FAULT="input:2:size=0.5,start=1", LAUNCHTREE_JOB="mine")
    assert gzip.decompress(zipped.read_bytes()) == plain.read_bytes()
    assert done.stdout.startswith("input:2 in steps 1 to 5 cost 1.")
    report = json.loads(launchtree("report", zipped, "--json").stdout)
    assert [(job["job"], job["ranks"]) for job in report["jobs"]] == [("mine", [0, 1, 2, 3])]


def test_each_run_sent_to_a_service_is_a_new_attempt(receiver):
    for _ in range(2):
        launchtree(*JOB, "--url", receiver.url)
    assert len({frame.attempt for frame in receiver.frames}) == 2
    assert len({frame.source for frame in receiver.frames if frame.ended == "exit"}) == 8


def test_paced_frames_arrive_while_the_job_runs(receiver):
    arguments = [*COMMAND, *JOB, "--step-seconds", "600", "--pace", "--url", receiver.url]
    with subprocess.Popen(arguments, env=environment()) as process:
        try:
            receiver.wait_for(lambda: len({frame.rank for frame in receiver.frames}) == 4)
            assert process.poll() is None
            assert {frame.phase for frame in receiver.frames} == {"setup"}
        finally:
            process.kill()


def test_a_paced_job_outlasts_an_outage_of_the_service_and_loses_no_frame(receiver):
    receiver.answer = lambda frame: (503 if receiver.frames else 204, b"")
    arguments = [*COMMAND, *JOB, "--step-seconds", "0.1", "--pace", "--url", receiver.url]
    with subprocess.Popen(arguments, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "retrying" in process.stderr.readline()
            receiver.answer = lambda frame: (204, b"")
            assert process.wait(60) == 0
            assert process.stderr.read() == f"{len(receiver.frames)} frames accepted by {receiver.url}\n"
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--fault slow:1", "one of input, host"),
        ("--fault host", "KIND:RANK"),
        ("--fault host:4", "the ranks are 0 to 3"),
        ("--fault hang:1:size=2", "hang takes start, seconds"),
        ("--fault host:1:size=nan", "size is a share"),
        ("--fault host:1:start=6", "none of the steps"),
        ("--tensor-parallel 3", "do not divide"),
        ("--ranks 0", "1 to 131,072 ranks"),
        ("--out no/such/folder.jsonl", "No such file or directory"),
    ],
)
def test_an_impossible_job_gives_one_line_and_no_file(tmp_path, arguments, cause):
    done = launchtree(*JOB, "--out", tmp_path / "frames.jsonl", *arguments.split(), check=False)
    assert done.returncode != 0
    assert cause in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())
