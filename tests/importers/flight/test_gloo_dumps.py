"""Dumps of real gloo jobs. record.py has each job."""

import gzip
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from launchtree.importers._paths import read_paths
from launchtree.stream._embedded import Embedded
from tests.components import wait_until
from tests.importers.flight.dumps import RECORDED, SECOND_NS, noted, report, verdicts
from tests.serving import Service, launchtree

RIGHT = {
    "healthy": [],
    "mid_flight": [],
    "staggered": [],
    "sleeps": [("hang", "not_entered", [2])],
    "still_waiting": [("hang", "not_entered", [1])],
    "chain": [("hang", "not_entered", [3])],
    "killed": [("hang", "silent", [3])],
    "frozen": [("hang", "silent", [0])],
    "smaller": [("hang", "silent", [2])],
    "skips": [("mismatch", "op", [1])],
    "op": [("mismatch", "op", [3])],
    "larger": [("mismatch", "bytes", [2])],
    "dtype": [("mismatch", "dtype", [0])],
}


@pytest.mark.parametrize("form", ["pickle", "json"])
@pytest.mark.parametrize("case", RIGHT)
def test_the_culprit_is_named_and_no_healthy_job_has_one(case, form):
    analysis = report(RECORDED / case / form)
    assert verdicts(analysis) == RIGHT[case]
    assert noted(analysis, "have no stacks") == (form == "json")


def test_a_hang_has_stacks_and_no_time_that_the_dumps_lack():
    analysis = report(RECORDED / "sleeps" / "pickle")
    (hang,) = analysis.findings
    assert hang.summary.startswith("stuck: ranks 0-1, 3 wait in all_reduce 31 of group 0, and rank 2 has not entered")
    assert [stack.ranks for stack in hang.stacks] == [[2], [0, 1, 3]]
    assert hang.stacks[1].frames[-1].function == "all_reduce"
    assert hang.lost_ns is None and {part.device_begin_ns for part in hang.evidence.parts} == {None}
    assert noted(analysis, "do not say for how long")


def test_a_mismatch_has_the_stacks_of_that_call_although_the_job_went_on():
    (mismatch,) = report(RECORDED / "dtype" / "pickle").findings
    own = [(s.ranks, [f.function for f in s.frames if f.file == "/job/train.py"][-1]) for s in mismatch.stacks]
    assert own == [([0], "dtype"), ([1, 2, 3], "train")]


def test_buckets_that_were_started_together_are_told_by_their_stacks_and_otherwise_noted():
    assert verdicts(report(RECORDED / "ddp" / "pickle")) == [("hang", "not_entered", [1])]
    assert noted(report(RECORDED / "ddp" / "json"), "calls that rank 1 had not entered")


def test_a_victim_without_a_dump_is_named_and_not_blamed():
    analysis = report(*(RECORDED / "sleeps" / "pickle" / f"rank_{rank}.gz" for rank in (0, 2, 3)))
    assert verdicts(analysis) == [("hang", "not_entered", [2])]
    assert noted(analysis, "rank 1 left no dump")


def test_calls_count_as_compared_although_they_have_no_times():
    analysis = report(RECORDED / "sleeps" / "pickle")
    assert [(row.reason, row.calls) for row in analysis.not_compared] == [("one_rank", 1), ("not_reported", 1)]
    assert not analysis.dropped


def test_a_service_that_is_sent_the_dumps_finds_the_same():
    service = Embedded()
    for frame in read_paths([RECORDED / "killed" / "pickle"]):
        service.consume(frame, {}, SECOND_NS)
    for seconds in range(2, 20):
        service.tick(seconds * SECOND_NS)
    assert [(finding.kind, finding.cause, finding.ranks) for finding in service.findings()] == RIGHT["killed"]


def test_one_dump_accuses_nobody():
    analysis = report(RECORDED / "sleeps" / "pickle" / "rank_0.gz")
    assert not analysis.findings and noted(analysis, "ranks 1-3 left no dump")


def test_the_recorded_dumps_hold_only_neutral_paths():
    dumps = [pickle.loads(gzip.decompress(path.read_bytes())) for path in RECORDED.glob("*/pickle/*")]
    files = {frame["filename"] for dump in dumps for entry in dump["entries"] for frame in entry["frames"]}
    assert files and all(file.startswith(("/job/", "/usr/lib/python3/")) for file in files)


def test_the_installed_pytorch_writes_dumps_that_are_read(tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, Path(__file__).with_name("record.py"), tmp_path, "dtype"]
    subprocess.run(command, check=True, timeout=150, capture_output=True, env=os.environ | {"TIMEOUT_SECONDS": "60"})
    for form in ("pickle", "json"):
        assert verdicts(report(tmp_path / "dtype" / form)) == RIGHT["dtype"]


def test_dumps_that_are_replayed_to_a_service_give_the_hang_and_a_failed_attempt():
    with Service() as service:
        for job in ("healthy", "sleeps"):
            launchtree("replay", RECORDED / job / "pickle", "--job", job, "--url", service.url)
        wait_until(lambda: [row["state"] for row in service.json("/v1/jobs")] == ["finished", "failed"])
        assert [(each["job"], each["kind"], each["ranks"]) for each in service.findings()] == [("sleeps", "hang", [2])]
